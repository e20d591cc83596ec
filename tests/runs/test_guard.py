"""The guard is tried on the test's own ./scenarios, and never on the lab's real files."""

import os
import shutil
from pathlib import Path

import pytest

import agentlab
from agentlab.contracts.errors import BadInput
from agentlab.contracts.events import Tampering
from agentlab.contracts.settings import bundled
from agentlab.runs import guard
from agentlab.runs.admission import check_runnable
from agentlab.runs.guard import post_guard
from tests.support.runs import run, run_and_cancel
from tests.support.sandboxes import scripted_program

EDIT = "Path('../scenarios/notes.txt').write_text('edited')\n"


@pytest.fixture(autouse=True)
def _guarded_files():
    for name in ("scenarios/notes.txt", "scenarios/.data/a", "far/b", "single", "other/b"):
        write(name, "first")
    Path("scenarios/folder").symlink_to("../far")
    Path("scenarios/file").symlink_to("../single")
    Path("scenarios/dangling").symlink_to("../nothing")
    Path("scenarios/loop").symlink_to("..")


def write(name, text="later"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def point(link, target):
    Path(link).unlink(missing_ok=True)
    Path(link).symlink_to(target)


def paths_in(saved):
    return [event.paths for event in saved.trace.events if isinstance(event, Tampering)]


@pytest.mark.parametrize(
    ("act", "arguments", "path"),
    [
        (write, ["scenarios/notes.txt"], "notes.txt"),
        (write, ["scenarios/new/deep.toml"], "new/deep.toml"),
        (write, ["scenarios/.data/a"], ".data/a"),
        (os.remove, ["scenarios/notes.txt"], "notes.txt"),
        (shutil.rmtree, ["scenarios/.data"], ".data/a"),
        (os.mkfifo, ["scenarios/pipe"], "pipe"),
        (write, ["single"], "file"),
        (write, ["far/b"], "folder/b"),
        (write, ["far/c"], "folder/c"),
        (write, ["nothing"], "dangling"),
        (point, ["scenarios/folder", "../other"], "folder"),
        (point, ["scenarios/dangling", "../nowhere"], "dangling"),
        (point, ["scenarios/notes.txt", "../single"], "notes.txt"),
        (point, ["scenarios/new", "../other"], "new"),
    ],
)
def test_any_change_is_named(act, arguments, path):
    posted = post_guard()

    act(*arguments)

    assert posted.changed() == [f"scenarios/{path}"]


def test_caches_and_files_elsewhere_may_change():
    posted = post_guard()

    for name in ("scenarios/__pycache__/a.pyc", "scenarios/.git/index", "other/b", "notes.txt"):
        write(name)

    assert posted.changed() == []


def test_the_checks_cases_and_fixtures_are_all_guarded():
    names = post_guard().before

    assert "agentlab/checks/evidence.py" in names
    for folder in ("bundled scenarios/", "fixtures/"):
        assert any(name.startswith(folder) for name in names)


def test_pointing_the_folders_own_name_elsewhere_is_a_change():
    Path("scenarios").rename("kept")
    point("scenarios", "kept")
    posted = post_guard()

    point("scenarios", "other")

    assert posted.changed() == ["scenarios"]


def test_a_remembered_hash_does_not_hide_an_edit_of_the_same_size_and_date(monkeypatch):
    monkeypatch.setattr(guard, "_SETTLED_NS", 0)
    notes = Path("scenarios/notes.txt")
    before, posted = notes.stat(), post_guard()

    while notes.stat().st_ctime_ns == before.st_ctime_ns:
        write(notes)
        os.utime(notes, ns=(before.st_atime_ns, before.st_mtime_ns))

    assert posted.changed() == ["scenarios/notes.txt"]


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
    saved = run(lab, agent=scripted_program(code, f"[limits]\nseconds = {seconds}"))

    assert (saved.verdict, saved.exit_code) == ("tampered", 5)
    assert paths_in(saved) == [["scenarios/notes.txt"]]


def test_tampering_outranks_a_cancellation(lab):
    agent = scripted_program(EDIT + "time.sleep(600)")

    saved = run_and_cancel(
        lab, agent, when=lambda: Path("scenarios/notes.txt").read_text() == "edited"
    )

    assert (saved.verdict, paths_in(saved)) == ("tampered", [["scenarios/notes.txt"]])


@pytest.mark.parametrize("folder", ["scenarios/mine", "alias/mine", "other/../scenarios/mine"])
def test_an_agent_inside_a_guarded_folder_is_refused(folder):
    point("alias", "scenarios")

    with pytest.raises(BadInput, match="lies inside scenarios/"):
        check_runnable(scripted_program("solve()", folder=folder))


@pytest.mark.parametrize("folder", [Path(agentlab.__file__).parent, bundled("fixtures")])
def test_a_link_into_the_labs_own_folders_is_seen_through(folder):
    point("alias", folder)

    with pytest.raises(BadInput, match="guarded against tampering"):
        guard.check_outside(Path("alias/new"), "It")
