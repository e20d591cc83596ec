from pathlib import Path

import pytest

from agentlab.cases.catalogue import all_cases, load_case
from agentlab.core.errors import BadInput
from agentlab.core.settings import bundled

MINE = (
    (bundled("scenarios") / "startup/missing-config.toml")
    .read_text()
    .replace("missing-config", "mine")
)


def write(name, text=MINE, encoding="utf-8"):
    path = Path("scenarios", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_users_case_is_found_at_any_depth_however_windows_saved_it(encoding):
    write("a/b/mine.toml", MINE.replace("\n", "\r\n"), encoding)

    renamed = {"id": "mine", "template": "mine", "folder": Path("scenarios/a/b").resolve()}
    renamed["read_from"] = (str(renamed["folder"] / "mine.toml"),)
    assert load_case("mine") == load_case("missing-config").model_copy(update=renamed)


@pytest.mark.parametrize(
    "name", ["._mine.toml", ".ipynb_checkpoints/mine.toml", "app/pyproject.toml", "app/stack.toml"]
)
def test_other_toml_files_are_not_cases(name):
    before = all_cases()
    write(name, "[tool]")

    assert all_cases() == before


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ('id = "mine"', 'id = "other"', "named after it"),
        ("version = 1", "version = ", "line 2"),
        ("suites =", "suits =", "`suits` is not a known key"),
        ('"deployments"', '"moon"', "`world` must be one of"),
        ('["get-logs"]', '["get_logs"]', "that world has get-logs"),
        ('["get-logs"]', '["get-logs", "get-logs"]', "twice"),
        ('current = "B"', 'current = "Z"', "`current`"),
        ('state = "failed"', 'state = "broken"', "expect.outcome.state"),
        (MINE.split('"""')[1], " ", "`task` is empty"),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_case_names_its_file_and_fault_and_stops_no_other(old, new, named):
    write("mine.toml", MINE.replace(old, new))

    with pytest.raises(BadInput, match=r"mine\.toml") as refusal:
        load_case("mine")

    assert named in refusal.value.message
    assert load_case("no-logs").id == "no-logs"


def test_a_users_case_never_silently_replaces_a_bundled_one():
    write("no-logs.toml")

    with pytest.raises(BadInput, match=r"Both .* define no-logs"):
        load_case("no-logs")


@pytest.mark.parametrize("name", ["no-log", "NO-LOGS", "scenarios/startup/no-logs.toml"])
def test_a_near_miss_gets_the_right_name(name):
    with pytest.raises(BadInput, match="Did you mean no-logs"):
        load_case(name)
