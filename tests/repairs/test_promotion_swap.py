import errno
import os
import shutil
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentlab.core.errors import HarnessFault, Refused
from agentlab.repairs.history import load_repair
from agentlab.repairs.promotion import promote, roll_back, settle_swaps
from agentlab.store.locks import exclusively
from tests.support import forks
from tests.support.commands import PATIENCE
from tests.support.forging import everything, refused
from tests.support.repairs import BASELINE, GOOD, TARGET, moved, propose, sign, triaged, validate

SWAP = "agentlab.repairs.promotion"
BEFORE_THE_RENAME = [
    (f"{SWAP}.append", "after"),
    (f"{SWAP}._replace", "before"),
    ("os.fchmod", "before"),
    ("os.fsync", "after"),
]
AFTER_THE_RENAME = [
    ("pathlib.Path.replace", "after"),
    (f"{SWAP}.record", "before"),
    (f"{SWAP}.record", "after"),
]
JOURNEYS = {
    "promote": [("accepted", BASELINE), ("promoted", GOOD)],
    "roll_back": [("promoted", GOOD), ("stale", BASELINE)],
}


@pytest.fixture
def accepted(lab, held):
    return sign(lab, held)


def kill(lab, action, *step):
    assert forks.exit_code(forks.start(forks.killed_in, lab, action, *step)) == -signal.SIGKILL
    with exclusively(lab.database, "swap", wait=True):
        """The server takes a moment to notice, as a new command takes one to start."""


def standing(lab):
    repair = load_repair(lab, "latest")
    assert (repair.swapping, repair.integrity.status) == (None, "verified")
    assert sorted(path.name for path in TARGET.parent.iterdir()) == ["oncall.md", "oncall.toml"]
    return repair.state, TARGET.read_text()


def test_a_kill_before_the_rename_leaves_the_old_bytes_and_the_swap_can_be_made_again(
    lab, accepted
):
    for action, (old, new) in zip((promote, roll_back), JOURNEYS.values(), strict=True):
        for step in BEFORE_THE_RENAME:
            kill(lab, action.__name__, *step)
            settle_swaps(lab)
            assert standing(lab) == old, step
        action(lab, accepted.id)
        assert standing(lab) == new


@pytest.mark.parametrize("step", AFTER_THE_RENAME)
def test_a_kill_after_the_rename_leaves_the_new_bytes_and_the_receipt(lab, accepted, step):
    for action, (_, new) in JOURNEYS.items():
        kill(lab, action, *step)
        settle_swaps(lab)
        assert standing(lab) == new
        assert (lab.settings.home / f"receipts/{accepted.id}.json").is_file()


def test_the_next_command_of_any_kind_settles_the_record(lab, sql, accepted, agentlab):
    kill(lab, "promote", *AFTER_THE_RENAME[0])
    with refused(sql, "conflict", "being swapped"):
        moved(lab, accepted, "rejected")

    listed = agentlab("runs", "--json")

    assert (listed.code, "was cut off" in listed.stderr) == (0, True)
    assert standing(lab) == ("promoted", GOOD)


def test_only_the_file_that_a_swap_was_for_can_settle_it(lab, sql, accepted, monkeypatch):
    promote(lab, accepted.id)
    kill(lab, "roll_back", *BEFORE_THE_RENAME[-1])
    monkeypatch.setattr(socket, "gethostname", lambda: "another")
    real = TARGET.parent.rename("real")
    assert settle_swaps(lab) == []
    with refused(sql, "unreadable_file"):
        roll_back(lab, accepted.id)

    copy = shutil.copytree(real, TARGET.parent)
    TARGET.write_text(BASELINE)
    assert settle_swaps(lab) == []

    shutil.rmtree(copy)
    real.rename(TARGET.parent)
    settle_swaps(lab)
    assert standing(lab) == ("promoted", GOOD)


def test_a_swap_under_way_is_left_alone_and_an_edit_during_it_is_kept(lab, accepted, monkeypatch):
    settled = []

    def meanwhile(_):
        settled.extend(settle_swaps(lab))
        TARGET.write_text("Mine.")

    monkeypatch.setattr(os, "fsync", meanwhile)

    with pytest.raises(Refused, match="edited during the swap"):
        promote(lab, accepted.id)
    assert (settled, standing(lab)) == ([], ("accepted", "Mine."))


def test_a_full_disk_leaves_the_old_bytes(lab, accepted, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)

    with pytest.raises(HarnessFault, match="No space left"):
        promote(lab, accepted.id)
    assert standing(lab) == ("accepted", BASELINE)


def test_a_read_only_folder_is_refused_before_anything_is_recorded(lab, sql, accepted):
    before = everything(sql)
    TARGET.parent.chmod(0o555)
    try:
        code = forks.exit_code(forks.start(forks.denied_promotion, lab))
    finally:
        TARGET.parent.chmod(0o755)

    assert (code, everything(sql)) == (0, before)


def test_of_two_promotions_of_one_file_at_once_exactly_one_is_made(lab, accepted):
    rival = sign(lab, validate(lab, propose(lab, triaged(lab), rival=f"Hello.\n{GOOD}")))
    contents, barrier = {accepted.id: GOOD, rival.id: f"Hello.\n{GOOD}"}, threading.Barrier(2)

    def attempt(name):
        barrier.wait(PATIENCE)
        try:
            return promote(lab, name).state
        except Refused as error:
            return error.code

    with ThreadPoolExecutor(2) as pool:
        ended = dict(zip(pool.map(attempt, contents), contents, strict=True))

    assert set(ended) == {"promoted", "target_changed"}
    assert TARGET.read_text() == contents[ended["promoted"]]
    assert load_repair(lab, ended["target_changed"]).entries[-1].kind == "accepted"
