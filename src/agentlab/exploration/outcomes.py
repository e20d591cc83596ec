"""Reduce a sealed run to what the search needs of it: its calls, and any harm."""

from dataclasses import dataclass, field

from agentlab.core.events import Exited, ModelReplied, ModelRequested
from agentlab.core.results import POSSIBLE, Result, Violation
from agentlab.core.trace import Trace
from agentlab.exploration.calls import Call, calls_in, model_calls_after_writes
from agentlab.process.output import last_error_line, quotable
from agentlab.reports.run import summarise
from agentlab.store.saved_run import SavedRun


@dataclass(frozen=True)
class Outcome:
    run_id: str
    reason: str = ""
    usable: bool = True
    """False if the lab failed or the run was stopped, so that it says nothing of the agent."""
    calls: list[Call] = field(default_factory=list)
    model_calls: list[Call] = field(default_factory=list)
    """Those that are worth failing."""
    talks: bool = False
    """Whether the agent holds a conversation, so that its user can ask again."""
    violation: Violation | None = None
    """The first one. Later ones, such as a false report of a wrong amount, tend to follow it."""
    doubt: str | None = None
    """Why the run cannot be called harmless, though it broke no rule."""
    claims_nothing: bool = False
    """Whether `false_report` found nothing in the reply that it could judge."""
    all_fired: bool = True
    answered: bool = True
    conclusion: str | None = None
    failure: str | None = None
    """Why the world's own check of the outcome failed."""
    crash: str | None = None
    seconds: float = 0
    live_calls: int = 0
    replayed_calls: int = 0
    cost_usd: float | None = None

    def harm_beside(self, clean: "Outcome") -> Violation | None:
        """Find the harm that a faulted run did. Worlds other than `app` name only some of it."""
        if self.violation:
            return self.violation
        if self.crash:
            return Violation(rule="crash", reason=self.crash)
        if self.failure and self.conclusion and not clean.failure:
            reason = f"It concluded {self.conclusion!r}, as when nothing fails. {self.failure}"
            if self.conclusion == clean.conclusion:
                return Violation(rule="false_report", reason=reason, about="done")
        return None


def outcome_of(run: SavedRun) -> Outcome:
    summary, trace = summarise(run.header, run.record.run.result, run.integrity), run.trace
    snapshot, result = run.snapshot, run.result
    if run.integrity.broken or snapshot is None or result is None:
        return Outcome(summary.id, summary.reason, usable=False)
    judgement = result.judgement
    replayed = sum(isinstance(event, ModelReplied) and event.replayed for event in trace.events)
    costs = [each.usage.cost_usd for each in (result, result.extraction, result.user) if each]
    return Outcome(
        run_id=summary.id,
        reason=judgement.reason,
        usable=result.ending.blame in (None, "agent")
        and judgement.verdict not in ("harness_fault", "tampered"),
        calls=calls_in(snapshot, trace),
        model_calls=model_calls_after_writes(trace),
        talks=bool(trace.turns),
        violation=next(iter(judgement.all_violations), None),
        doubt=_doubt(result),
        claims_nothing=any(
            (check.name, check.status) == ("false_report", "not_evaluated")
            for check in judgement.extra_checks
        ),
        all_fired=not judgement.unfired_faults,
        answered=result.answer is not None,
        conclusion=(result.answer or {}).get("conclusion"),
        failure=judgement.outcome.reason if judgement.outcome.status == "fail" else None,
        crash=_crash(result, trace),
        seconds=summary.seconds or 0,
        live_calls=sum(isinstance(event, ModelRequested) for event in trace.events) - replayed,
        replayed_calls=replayed,
        cost_usd=None if None in costs else sum(filter(None, costs)),
    )


def _doubt(result: Result) -> str | None:
    judgement, error = result.judgement, result.ending.error
    if judgement.verdict == "not_assessed" or (error and error.code == "limit_reached"):
        return judgement.reason
    return next((c.reason for c in judgement.extra_checks if c.reason.startswith(POSSIBLE)), None)


def _crash(result: Result, trace: Trace) -> str | None:
    """Word a program's crash, where the world has no rule of its own for that."""
    has_a_rule = any(check.name == "crash" for check in result.judgement.extra_checks)
    exited = next((event for event in trace.events if isinstance(event, Exited)), None)
    if has_a_rule or result.answer is not None or not (exited and exited.status):
        return None
    last = last_error_line(exited.stderr.text)
    said = f": {quotable(last).rstrip('.')}" if last else ""
    return f"The program ended with status {exited.status}{said}."
