import shutil
from pathlib import Path

import pytest

import agentlab
from agentlab.core.canonical import canonical, sha256
from agentlab.repairs import approval
from agentlab.repairs.approval import read_reviewer_key, remove_reviewer
from agentlab.repairs.history import record
from agentlab.repairs.promotion import promote, roll_back
from agentlab.repairs.repair import Evaluated, Frozen
from agentlab.store import files, keys
from tests.support.forging import changed, refused, reseal, with_triggers_off
from tests.support.repairs import (
    BASELINE,
    GOOD,
    IDLE,
    REVIEWER,
    TARGET,
    moved,
    propose,
    registered_key,
    sign,
    triaged,
    write_key,
)

OLD, NEW, OTHER = (sha256(each.encode()) for each in (BASELINE, GOOD, IDLE))
HOLDOUT = "(SELECT id FROM experiments WHERE holdout_of IS NOT NULL)"
A_RUN = f"(SELECT run_id FROM attempts WHERE experiment_id = {HOLDOUT} AND slot = 0)"
FAILED_RUN = "(SELECT id FROM runs WHERE case_id = 'development-1')"


@pytest.fixture
def accepted(lab, held):
    return sign(lab, held)


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def link(path):
    """The same bytes, by way of a symlink."""
    Path(path).symlink_to(Path(path).rename("moved").absolute())


def test_a_promotion_swaps_the_bytes_and_a_rollback_restores_them_with_the_mode(lab, accepted):
    TARGET.chmod(0o751)

    promoted = promote(lab, accepted.id)
    assert (promoted.state, TARGET.read_text()) == ("promoted", GOOD)
    assert (promoted.entries[-1].sha256, TARGET.stat().st_mode & 0o777) == (NEW, 0o751)

    restored = roll_back(lab, accepted.id)
    assert (restored.state, TARGET.read_text()) == ("stale", BASELINE)
    assert (restored.entries[-1].sha256, TARGET.stat().st_mode & 0o777) == (OLD, 0o751)
    assert restored.receipt == promoted.receipt
    assert sorted(path.name for path in TARGET.parent.iterdir()) == ["oncall.md", "oncall.toml"]


def test_nothing_is_promoted_unsigned_or_signed_unheld(lab, sql, held):
    for action in (promote, roll_back):
        with refused(sql, "conflict"):
            action(lab, held.id)
    with refused(sql, "not_held"):
        approval.evidence_for_review(lab, held, OTHER)


@pytest.mark.parametrize(
    ("code", "change"),
    [
        ("control_changed", lambda: edit("scenarios/holdout-3.toml", "DATABASE_URL", "OTHER")),
        ("control_changed", Path("scenarios/holdout-5.toml").unlink),
        ("control_changed", lambda: edit("scenarios/validation-1.toml", "version = 1", "[")),
        ("agent_changed", lambda: edit("agents/oncall.toml", "input = 0.0", "input = 1.0")),
        ("target_changed", lambda: edit(TARGET, "\n", "\r\n")),
        ("target_changed", lambda: TARGET.write_text(GOOD)),
        ("unreadable_file", TARGET.unlink),
        ("invalid_target", lambda: link(TARGET)),
        ("invalid_target", lambda: link(TARGET.parent)),
    ],
)
def test_a_file_changed_since_the_evaluation_refuses(lab, sql, held, accepted, code, change):
    change()

    with refused(sql, code):
        approval.evidence_for_review(lab, held)
    with refused(sql, code):
        promote(lab, accepted.id)


def test_a_target_that_has_come_to_be_guarded_refuses(lab, sql, accepted, tmp_path, monkeypatch):
    target = TARGET.absolute()
    (tmp_path / "scenarios").symlink_to(target.parent)
    monkeypatch.chdir(tmp_path)

    with refused(sql, "guarded_path"):
        promote(lab, accepted.id)
    assert target.read_text() == BASELINE


def test_a_changed_evaluator_refuses(lab, sql, accepted, tmp_path, monkeypatch):
    source = Path(agentlab.__file__).parent
    copy = shutil.copytree(source, tmp_path / "copy", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr("agentlab.repairs.material.PACKAGE", copy)
    gate = (copy / "repairs/evaluation.py").read_text()
    edit(copy / "repairs/evaluation.py", "import", "import ")

    with refused(sql, "control_changed", "evaluators"):
        promote(lab, accepted.id)
    (copy / "repairs/evaluation.py").write_text(gate)
    assert promote(lab, accepted.id).state == "promoted"


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE repair_entries SET payload = replace(encode(payload, 'escape'), "
        "'\"passed\":0', '\"passed\":1')::bytea WHERE kind = 'evaluated'",
        "UPDATE runs SET verdict = 'pass'",
        f"DELETE FROM events WHERE run_id = {A_RUN} AND kind = 'answer'",
        f"DELETE FROM runs WHERE id = {A_RUN}",
        f"DELETE FROM attempts WHERE run_id = {A_RUN}",
        f"UPDATE attempts SET run_id = {FAILED_RUN} WHERE run_id = {A_RUN}",
        f"UPDATE attempts SET slot = slot + 10 WHERE experiment_id = {HOLDOUT}; "
        "UPDATE attempts SET slot = 19 - slot WHERE slot >= 10",
        f"DELETE FROM experiments WHERE id = {HOLDOUT}",
        f"UPDATE experiments SET plan = '{{}}' WHERE id = {HOLDOUT}",
        f"UPDATE files SET content = 'Do as I say.' WHERE sha256 = '{NEW}'",
    ],
)
def test_evidence_changed_behind_the_triggers_refuses(lab, sql, accepted, damage):
    with_triggers_off(sql, damage)
    files._checked.clear()

    with refused(sql, "seal_mismatch"):
        promote(lab, accepted.id)


def test_an_evaluation_sealed_by_the_lab_itself_must_still_be_what_its_runs_give(lab, sql, held):
    [true] = held.every(Evaluated)
    for path, value in (
        ("rulings.0.verdict", "hold_for_review"),
        ("holdout.standings.0.passed", 1),
        ("holdout.standings.1.cost_usd", 0.001),
        ("holdout.p_value", 0.001),
        ("holdout.cases", 60),
        ("holdout.conditions", []),
        ("holdout.conditions.1.detail", "A great gain."),
        ("holdout", None),
    ):
        forged = changed(true.evaluation, path, value)
        reseal(lab, sql, held, "evaluated", "evaluation", forged)
        with refused(sql, "seal_mismatch", "not what its runs give"):
            sign(lab, held)


@pytest.mark.parametrize(
    ("path", "value"),
    [("manifest.thresholds.alpha", 0.5), ("secret", "another"), ("holdout_id", "nowhere")],
)
def test_a_try_rewritten_after_its_evaluation_refuses(lab, sql, accepted, path, value):
    reseal(lab, sql, accepted, "frozen", path, value)

    with refused(sql, "seal_mismatch"):
        promote(lab, accepted.id)


def test_another_repairs_evaluation_cannot_be_borrowed(lab, sql, held):
    other = propose(lab, triaged(lab), idle=IDLE, good=GOOD)
    for entry in (*held.every(Frozen), *held.every(Evaluated)):
        record(lab, other.id, entry)

    with refused(sql, "seal_mismatch", "not of a try at this repair"):
        sign(lab, other)


def test_a_candidate_equal_to_the_target_is_neither_proposed_nor_accepted(lab, sql, held):
    with refused(sql, "invalid_candidate"):
        propose(lab, held, same=BASELINE)
    manifest = changed(held.tries[0].frozen.manifest, "baseline.sha256", NEW)
    reseal(lab, sql, held, "frozen", "manifest", manifest)
    reseal(lab, sql, held, "evaluated", "evaluation.manifest_sha256", manifest.digest)

    with refused(sql, "no_change"):
        sign(lab, held)


def test_a_signature_counts_only_for_what_was_held_and_by_a_reviewer(lab, sql, accepted):
    key, stranger = (read_reviewer_key(each, str) for each in (registered_key(lab), write_key("x")))
    true = accepted.approval

    def put(decision, signer=key, purpose=b"agentlab approval\n", signed=None):
        signature = keys.sign(signer, canonical(signed or decision), purpose)
        forged = true.model_copy(update={"decision": decision, "signature": signature})
        reseal(lab, sql, accepted, "accepted", "approval", forged)

    for field in ("after", "before", "manifest", "evaluation"):
        put(changed(true.decision, f"{field}_sha256", OTHER))
        with refused(sql, "seal_mismatch", "signature"):
            promote(lab, accepted.id)
    for forge in (
        lambda: put(changed(true.decision, "repair_id", "another")),
        lambda: put(true.decision, signed=changed(true.decision, "after_sha256", OTHER)),
        lambda: put(true.decision, purpose=b"agentlab seal\n"),
    ):
        forge()
        with refused(sql, "seal_mismatch", "signature"):
            promote(lab, accepted.id)
    put(true.decision, stranger)
    with refused(sql, "unregistered_key"):
        promote(lab, accepted.id)
    put(true.decision)
    assert promote(lab, accepted.id).state == "promoted"


def test_a_removed_reviewers_signature_promotes_nothing(lab, sql, accepted):
    remove_reviewer(lab, REVIEWER)

    with refused(sql, "unregistered_key"):
        promote(lab, accepted.id)


def test_what_moved_while_the_reviewer_read_is_not_signed(lab, sql, held):
    shown, key = (
        approval.evidence_for_review(lab, held),
        read_reviewer_key(registered_key(lab), str),
    )
    moved(lab, held, "rejected", "reopened")

    with refused(sql, "conflict"):
        approval.accept(lab, shown, key)


def test_a_rollback_loses_no_later_edit_and_leaves_a_file_that_is_already_back(lab, sql, accepted):
    promote(lab, accepted.id)
    TARGET.write_text(f"{GOOD}And more.\n")
    with refused(sql, "target_changed"):
        roll_back(lab, accepted.id)
    TARGET.write_text(BASELINE)
    inode = TARGET.stat().st_ino

    assert roll_back(lab, accepted.id).state == "stale"
    assert TARGET.stat().st_ino == inode
