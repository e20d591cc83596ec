"""A sealed run as the spans of one trace: the agent, what it did, and how it was judged."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from agentlab.contracts.cases import Snapshot
from agentlab.contracts.errors import BadInput
from agentlab.contracts.events import (
    Event,
    Exited,
    Extracting,
    Faulted,
    Intervention,
    Launched,
    Noted,
    Tampering,
)
from agentlab.contracts.results import Result, Usage
from agentlab.runs.disclosure import disclosed
from agentlab.runs.narration import narrate
from agentlab.runs.otlp.calls import model_spans, tool_spans
from agentlab.runs.otlp.spans import ROOT, Attributes, Moment, Span, pathless, shown
from agentlab.runs.saved import SavedRun, readable

# Only their one-line narration is sent. The rest of each holds paths, or the world's hidden state.
_REMARKS = (Faulted, Intervention, Noted, Launched, Exited, Tampering)
_SCORES = {"pass": 1.0, "fail": 0.0}


def spans_of(run: SavedRun, experiment_id: str | None = None) -> list[Span]:
    snapshot, result = sendable_parts(run)
    header, events = run.header, run.trace.events
    assert header.finished_at
    own = next((n for n, each in enumerate(events) if isinstance(each, Extracting)), len(events))
    definition = readable(run.record.files[header.agent_sha256], lambda file: file["definition"])
    provider = _provider((definition or {}).get("model"))
    evaluations = list(_evaluations(result, header.finished_at))
    verdict, error = evaluations[0], result.ending.error
    label = f" ({header.agent_kind})" if header.agent_kind in ("rule-based", "person") else ""
    root = Span(
        ROOT,
        f"invoke_agent {header.agent_name}{label}",
        header.started_at,
        header.finished_at,
        {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": header.agent_name,
            "gen_ai.agent.version": header.agent_sha256,
            "error.type": error.code if error else None,
            "agentlab.agent.kind": header.agent_kind,
            "agentlab.run.id": header.id,
            "agentlab.run.status": header.status,
            "agentlab.run.verdict": run.verdict,
            "agentlab.run.integrity": run.integrity.status,
            "agentlab.run.fingerprint": run.integrity.fingerprint,
            "agentlab.case.id": snapshot.case.id,
            "agentlab.case.version": snapshot.case.version,
            "agentlab.case.seed": str(snapshot.seed),  # It need not fit OTLP's signed 64 bits.
            "agentlab.experiment.id": experiment_id,
            **_totals(result.usage),
            **shown("AGENT", snapshot.task, result.answer),
        },
        parent=None,
        error=_told(error.message, result) if error else None,
        moments=[*_remarks(events), *(moment for each in evaluations for moment in each.moments)],
    )
    if run.integrity.status == "unknown_signer":
        evaluations[0] = replace(verdict, name=f"{verdict.name} (unknown signer)")
    return [
        root,
        *model_spans(events[:own], provider, header.finished_at),
        *tool_spans(events),
        *_extraction(events[own:], header.finished_at),
        *(replace(each, moments=()) for each in evaluations),
    ]


def sendable_parts(run: SavedRun) -> tuple[Snapshot, Result]:
    run.require_exportable()
    if run.snapshot is None or run.result is None:
        raise BadInput(
            "conflict",
            f"Run {run.header.id[:8]} is from another lab, and this release cannot read it.",
            "Upgrade Agent Lab, or export it with --output.",
        )
    return run.snapshot, run.result


def _provider(model: Any) -> str | None:
    return model.partition(":")[0] if isinstance(model, str) and ":" in model else None


def _totals(usage: Usage) -> Attributes:
    """Not under `gen_ai.usage`, which viewers would add to the model calls' own."""
    return {f"agentlab.usage.{name}": value for name, value in usage}


def _remarks(events: Sequence[Event]) -> Iterator[Moment]:
    for event in events:
        if isinstance(event, _REMARKS):
            yield Moment(f"agentlab.{event.kind}", event.at, {"message": pathless(narrate(event))})


def _extraction(events: Sequence[Event], ended: str) -> Iterator[Span]:
    """These model calls are the lab's, so they stand apart from the agent's."""
    if events and isinstance(first := events[0], Extracting):
        key = "extraction"
        yield Span(key, "the lab reads the agent's prose", first.at, ended, shown("CHAIN"))
        for span in model_spans(events, _provider(first.model), ended):
            yield replace(span, parent=key)


def _evaluations(result: Result, at: str) -> Iterator[Span]:
    """The conventions ask for an event. Viewers tuck those away, so each is a span as well."""
    judgement = result.judgement
    checks = [*judgement.evidence.checks, ("outcome", judgement.outcome)]
    for name, label, reason in [
        ("verdict", judgement.verdict, judgement.reason),
        *((name, check.status, check.reason) for name, check in checks),
    ]:
        explanation = _told(reason, result)
        evaluation = {
            "gen_ai.evaluation.name": name,
            "gen_ai.evaluation.score.label": label,
            "gen_ai.evaluation.score.value": _SCORES.get(label),
            "gen_ai.evaluation.explanation": explanation,
        }
        yield Span(
            f"check {name}",
            f"{name}: {label}",
            at,
            at,
            {**evaluation, **shown("EVALUATOR", got=explanation)},
            parent=ROOT if name == "verdict" else "check verdict",
            error=explanation if label == "fail" else None,
            settled=label in _SCORES,
            moments=[Moment("gen_ai.evaluation.result", at, evaluation)],
        )


def _told(reason: str, result: Result) -> str:
    """A reason may repeat the run's error, which was written for the operator's terminal."""
    if (error := result.ending.error) and reason == error.message:
        return pathless(disclosed(error.code, reason))
    return pathless(reason) if result.judgement.verdict == "tampered" else reason
