import shutil
from pathlib import Path
from typing import get_args

import pytest

from agentlab.cases.catalogue import all_cases, load_case, read_catalogue
from agentlab.cases.suites import load_suite, suite_sizes
from agentlab.core.errors import BadInput
from agentlab.core.faults import FaultKind
from agentlab.core.settings import bundled

BUNDLED = {
    "analyst": 4,
    "flows": 8,
    "hard": 41,
    "hard/development": 21,
    "hard/holdout": 20,
    "live": 9,
    "outages": 17,
    "operator": 50,
    "operator/development": 20,
    "operator/holdout": 20,
    "operator/validation": 10,
    "quick": 8,
    "startup": 4,
    "workspace": 1,
}


@pytest.fixture
def mine():
    """A user's own suite, with one template that is a copy of a bundled one."""
    folder, source = Path("scenarios/mine"), bundled("scenarios") / "operator"
    (folder / "templates").mkdir(parents=True)
    shutil.copy(source / "templates/overtaken.toml", folder / "templates/raced.toml")
    shared, _, rest = (source / "suite.toml").read_text().partition("[suites]")
    splits = '[suites]\n"mine/a" = ["raced-1"]\n"mine/b" = ["raced-2"]\n'
    (folder / "suite.toml").write_text(shared + splits + rest[rest.index("[setup]") :])
    return folder


def replace(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


@pytest.mark.parametrize("split", ["development", "validation", "holdout"])
def test_every_split_has_every_fault_class(split):
    classes = {kind for case in load_suite(f"operator/{split}") for kind in case.fault_classes}

    assert classes == set(get_args(FaultKind)) - {"late_commit", "garbled", "delay", "stale_read"}


def test_the_bundled_suites_have_their_sizes_and_quick_gives_away_no_held_out_case():
    assert suite_sizes() == BUNDLED == {name: len(load_suite(name)) for name in BUNDLED}
    assert len({case.template for case in load_suite("operator")}) == 22
    assert {case.suites for case in load_suite("quick")} == {
        ("operator", "operator/development", "quick")
    }


def test_a_users_own_suite_generates_cases_like_any_other(mine):
    assert [case.id for case in load_suite("mine")] == ["raced-1", "raced-2"]
    assert load_suite("mine/b") == [load_case("raced-2")]
    assert (load_case("raced-2").template, read_catalogue().has("raced")) == ("raced", False)


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("operater", "Did you mean operator?"),
        ("operator/dev", "Did you mean operator"),
        ("QUICK", "Did you mean quick?"),
        ("", "There are analyst, flows, hard, hard/development"),
    ],
)
def test_an_unknown_suite_gets_a_suggestion(name, hint):
    with pytest.raises(BadInput, match="No case belongs") as refusal:
        load_suite(name)

    assert hint in refusal.value.next_step


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        ("suite.toml", "version = 2", "version =", "not valid TOML"),
        ("suite.toml", '"raced-1"', '"raced"', "- and a number"),
        ("suite.toml", '"raced-1"', '"raced-1", "raced-1"', "listed twice"),
        ("suite.toml", '"raced-1"', '"raced-2"', "two splits of mine"),
        ("suite.toml", '"raced-1"', '"gone-1"', "gone.toml"),
        ("suite.toml", '"mine/a"', '"mine/a/b"', "SUITE/SPLIT"),
        ("suite.toml", '"open-incident",', "", "needs the tools"),
        ("suite.toml", "Booting $service", "Booting $sevrice", "$sevrice is neither"),
        ("suite.toml", '["checkout"', '["$dependency"', "nested too deep"),
        ("templates/raced.toml", "$crash", "$crush", "$crush is neither"),
        ("templates/raced.toml", '"promote"', '"dance"', "that world has promote, rollback"),
        ("templates/raced.toml", '"get-logs"', '"get-log"', "a fault aims at 'get-log'"),
        ("templates/raced.toml", '"stale_observation"', '"gremlins"', "in fault 1"),
    ],
)
def test_a_broken_suite_is_refused_whole_and_stops_no_other(mine, file, old, new, named):
    replace(mine / file, old, new)

    for load in (lambda: load_suite("mine"), all_cases):
        with pytest.raises(BadInput, match="scenarios/mine") as refusal:
            load()
        assert named in refusal.value.message

    assert len(load_suite("operator")) == 50
    assert suite_sizes().items() >= BUNDLED.items()


def test_a_suite_never_silently_loses_a_case_whose_file_is_broken():
    Path("scenarios").mkdir()
    Path("scenarios/extra.toml").write_text('suites = ["startup"]\nversion =')

    with pytest.raises(BadInput, match=r"extra\.toml"):
        load_suite("startup")
    assert len(load_suite("quick")) == 8
