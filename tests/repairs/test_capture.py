from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from agentlab.repairs.capture import normalised
from agentlab.repairs.report import list_repairs
from tests.support import forks
from tests.support.forging import refused
from tests.support.repairs import TARGET, captured, failed_run, moved
from tests.support.runs import run


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("Stale Rollback", " stale_rollback!\n", True),
        ("\uff53tale-rollback", "STALE  rollback", True),
        ("Straße", "STRASSE", True),
        ("caf\u00e9", "cafe\u0301", True),
        ("page 1 2", "page 12", False),
        ("काम", "कीम", False),
    ],
)
def test_only_case_spacing_and_punctuation_make_no_difference(one, other, same):
    assert (normalised(one) == normalised(other)) == same


def test_a_repeat_folds_however_its_target_is_spelt(lab, held):
    first = captured(lab)
    for target in ("oncall.md", "./agents/../agents/oncall.md", str(TARGET.absolute())):
        again = captured(lab, target=target, signal="UNCITED.", key="Start up", summary="Other.")
    others = [
        captured(lab, key="x"),
        captured(lab, signal="x"),
        captured(lab, target="oncall.toml"),
    ]

    assert (again.id, again.occurrences) == (first.id, 4)
    assert len({first.id, *(each.id for each in others)}) == 4


def test_a_rejected_repair_counts_repeats_and_a_closed_one_makes_way(lab, held):
    first = moved(lab, captured(lab), "rejected")
    again = captured(lab)
    moved(lab, first, "reopened", "superseded")

    assert (again.id, again.state, again.occurrences) == (first.id, "rejected", 2)
    assert captured(lab).id != first.id


def test_threads_and_processes_at_once_make_one_record_and_lose_no_count(lab, held):
    barrier = forks.FORKS.Barrier(6)
    processes = [forks.start(forks.capture_together, lab, barrier, 3) for _ in range(2)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: forks.capture_together(lab, barrier, 3), range(4)))

    assert list(map(forks.exit_code, processes)) == [0, 0]
    [folded] = [each for each in list_repairs(lab) if each.id != held.id]
    assert (folded.occurrences, folded.integrity.status) == (18, "verified")


def test_a_failed_run_fills_in_everything_and_counts_once(lab, held):
    failed = failed_run(lab)
    for _ in range(2):
        repair = captured(lab, run=failed.header.id, agent=None)
    own = captured(lab, run=failed.header.id, agent=None, key="mine", severity="P0").captured

    assert (repair.id, repair.run_ids) == (held.id, [*held.run_ids, failed.header.id])
    assert repair.occurrences == 2
    assert (own.agent, own.target, own.key, own.severity) == ("oncall", "oncall.md", "mine", "P0")
    assert own.observed == own.summary == failed.result.judgement.reason
    assert "development-1" in own.expected
    assert "development-1" in own.fixed_when


def test_what_cannot_be_repaired_is_refused(lab, sql, held):
    passed, bundled = (run(lab, agent=name).header.id for name in ("reference", "silent"))
    Path("agents/link.md").symlink_to("oncall.md")
    for code, options in (
        ("conflict", {"run": passed}),
        ("conflict", {"run": bundled}),
        ("invalid_agent", {"run": bundled, "agent": None}),
        ("usage", {"agent": None}),
        ("usage", {"key": " -?! "}),
        ("too_large", {"observed": "log line\n" * 1000}),
        ("invalid_target", {"target": "link.md"}),
        ("invalid_target", {"target": "scenarios/holdout-1.toml"}),
    ):
        with refused(sql, code):
            captured(lab, **options)


def test_any_text_is_kept_as_it_was_given(lab, held):
    odd = "NUL \0, half a pair \udc80, <b>é</b>\r\n"

    assert captured(lab, summary=odd).captured.summary == odd
