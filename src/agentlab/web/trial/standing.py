"""Where a trial stands, in words, and the command for its next step."""

from dataclasses import dataclass

from agentlab.runs.narration import VERDICT_WORDS
from agentlab.web.trial.view import TrialView


@dataclass(frozen=True)
class Standing:
    """`word` chooses the colour of `label`, as a run's verdict or status does."""

    word: str
    label: str
    sentence: str


@dataclass(frozen=True)
class NextStep:
    purpose: str
    command: str


def standing(view: TrialView) -> Standing:
    word, label, sentence = _of_newest_run(view)
    if view.stages > 1:
        place = f"Stage {view.stage} of {view.stages}"
        label, sentence = f"{place}: {label.lower()}", sentence.removeprefix(f"{place}: ")
    return Standing(word, label, sentence)


def next_step(view: TrialView) -> NextStep | None:
    run, trial = view.newest, view.id[:8]
    if not view.own or run.integrity.broken:
        return None
    if run.status == "running" and view.verifiable:
        return NextStep("verify it once the work is done", f"trial verify {trial}")
    if run.status == "running" and view.token_works:
        return NextStep("read the verdict once the answer is in", f"show {run.run_id[:8]}")
    if run.verdict != "pass":
        return NextStep("start it again, keeping these runs", f"trial reset {trial}")
    if view.stage < view.stages and view.drifted:
        purpose = f"go back to what passed, and begin stage {view.stage + 1}"
        return NextStep(purpose, f"trial next {trial} --discard")
    if view.stage < view.stages:
        return NextStep(f"begin stage {view.stage + 1}", f"trial next {trial}")
    return NextStep("read or compare its costs", f"trial report {trial}")


def _of_newest_run(view: TrialView) -> tuple[str, str, str]:
    run = view.newest
    last = run.verifications[-1] if run.verifications else None
    if run.integrity.broken:
        return "tampered", "Tampered", "The record was changed, so its verdict no longer counts."
    if run.status in ("cancelled", "interrupted"):
        return run.status, run.status.capitalize(), run.reason
    if run.status != "running":
        verified = run.verdict == "pass" and last and last.passed
        return run.verdict, "Verified" if verified else VERDICT_WORDS[run.verdict], run.reason
    if last:
        return "fail", "Not verified", last.reason
    if not view.own:
        return "running", "Running", "The agent is at work."
    if view.verifiable:
        return "queued", "Not verified yet", "Nothing has been checked so far."
    return "queued", "Waiting for an answer", "This case is judged when submit_answer is called."
