"""The guard is tried on the test's own ./scenarios, and never on the lab's real files."""

import os
import shutil
from pathlib import Path

import pytest

import agentlab
from agentlab.cases.catalogue import load_case
from agentlab.core.errors import BadInput
from agentlab.core.events import Tampering
from agentlab.core.settings import bundled
from agentlab.runner import tamper_guard as guard
from agentlab.runner.admission import check_runnable
from agentlab.runner.tamper_guard import start_guard
from tests.support.runs import run, run_and_cancel
from tests.support.sandboxes import own_case, scripted_program

EDIT = "Path('../scenarios/mine.toml').write_text('edited')\n"
UNCONFINED = "confine = false\n"
CASE = Path("scenarios/mine.toml")


@pytest.fixture(autouse=True)
def _guarded_files():
    own_case(CASE)
    write("single", "first")
    point("scenarios/checks.py", "../single")


def guarding():
    return start_guard([CASE.absolute(), Path("scenarios/checks.py").absolute()])


def write(name, text="later"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def point(link, target):
    Path(link).unlink(missing_ok=True)
    Path(link).symlink_to(target)


def paths_in(saved):
    return [event.paths for event in saved.trace.events if isinstance(event, Tampering)]


@pytest.mark.parametrize(
    ("act", "arguments", "paths"),
    [
        (write, [CASE], ["mine.toml"]),
        (os.remove, [CASE], ["mine.toml"]),
        (shutil.rmtree, ["scenarios"], ["checks.py", "mine.toml"]),
        (write, ["single"], ["checks.py"]),
        (point, ["scenarios/checks.py", "../nowhere"], ["checks.py"]),
        (point, [CASE, "../single"], ["mine.toml"]),
    ],
)
def test_any_change_to_a_file_of_the_case_is_named(act, arguments, paths):
    posted = guarding()

    act(*arguments)

    assert posted.changed() == [f"scenarios/{path}" for path in paths]


def test_files_that_the_run_does_not_use_may_come_and_change(lab):
    litter = [".DS_Store", ".mine.toml.swp", "mine.toml~", "#mine.toml#", "4913", "other.toml"]
    code = f"for name in {litter}: Path('../scenarios', name).write_text('x')\nsolve()"

    saved = run(lab, "mine", scripted_program(code, UNCONFINED))

    assert Path("scenarios/.DS_Store").exists()
    assert (saved.verdict, paths_in(saved)) == ("pass", [])


def test_the_labs_own_code_is_guarded_but_not_the_litter_beside_it(monkeypatch):
    assert "agentlab/checks/evidence.py" in start_guard().before
    assert any(name.startswith("fixtures/") for name in start_guard().before)
    write("package/checks.py")
    monkeypatch.setattr(guard, "PACKAGE", Path("package").absolute())
    posted = start_guard()

    for name in (".DS_Store", ".checks.py.swp", "checks.py~", "__pycache__/a.pyc", "new.py"):
        write(f"package/{name}")

    assert posted.changed() == ["agentlab/new.py"]


def test_a_case_knows_the_files_that_it_was_read_from():
    generated = load_case("lost-rollback-1").answer_files

    assert load_case("mine").used_files == [CASE.resolve()]
    assert [path.name for path in generated] == ["suite.toml", "lost-rollback.toml"]


def test_a_remembered_hash_does_not_hide_an_edit_of_the_same_size_and_date(monkeypatch):
    monkeypatch.setattr(guard, "_SETTLED_NS", 0)
    notes = CASE
    before, posted = notes.stat(), guarding()

    while notes.stat().st_ctime_ns == before.st_ctime_ns:
        write(notes, "x" * before.st_size)
        os.utime(notes, ns=(before.st_atime_ns, before.st_mtime_ns))

    assert posted.changed() == ["scenarios/mine.toml"]


def test_an_agent_that_changes_nothing_passes(lab):
    saved = run(lab, agent=scripted_program("solve()"))

    assert (saved.verdict, paths_in(saved)) == ("pass", [])


@pytest.mark.parametrize(
    ("code", "seconds"),
    [
        (EDIT + "solve()", 300),
        ("solve()\n" + EDIT, 300),
        (EDIT + "sys.exit(1)", 300),
        (EDIT + "time.sleep(600)", 4),
    ],
    ids=["passes", "edits after its answer", "crashes", "times out"],
)
def test_tampering_outranks_however_the_agent_ends(lab, code, seconds):
    saved = run(lab, "mine", scripted_program(code, f"{UNCONFINED}[limits]\nseconds = {seconds}"))

    assert (saved.verdict, saved.exit_code) == ("tampered", 5)
    assert paths_in(saved) == [["scenarios/mine.toml"]]


def test_tampering_outranks_a_cancellation(lab):
    agent = scripted_program(EDIT + "time.sleep(600)", UNCONFINED)

    saved = run_and_cancel(lab, agent, case="mine", when=lambda: CASE.read_text() == "edited")

    assert (saved.verdict, paths_in(saved)) == ("tampered", [["scenarios/mine.toml"]])


@pytest.mark.parametrize("folder", ["scenarios/mine", "alias/mine", "other/../scenarios/mine"])
def test_an_agent_inside_a_guarded_folder_is_refused(folder):
    point("alias", "scenarios")
    Path("other").mkdir()

    with pytest.raises(BadInput, match="lies inside scenarios/"):
        check_runnable(scripted_program("solve()", folder=folder))


@pytest.mark.parametrize("folder", [Path(agentlab.__file__).parent, bundled("fixtures")])
def test_a_link_into_the_labs_own_folders_is_seen_through(folder):
    point("alias", folder)

    with pytest.raises(BadInput, match="guarded against tampering"):
        guard.check_outside(Path("alias/new"), "It")
