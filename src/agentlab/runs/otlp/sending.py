"""Sending sealed runs to a receiver, one trace for each."""

from collections.abc import Callable, Sequence

from agentlab.contracts.errors import LabError
from agentlab.contracts.models import Model
from agentlab.runs.otlp.receiver import Receiver
from agentlab.runs.otlp.trace import sendable_parts, spans_of
from agentlab.runs.saved import SavedRun


class SentTrace(Model):
    run_id: str
    trace_id: str
    spans: int
    integrity: str


class Sent(Model):
    traces: list[SentTrace]
    warnings: list[str]


def send_runs(
    runs: Sequence[SavedRun],
    receiver: Receiver,
    *,
    experiment_id: str | None = None,
    progress: Callable[[int], None] = lambda done: None,
) -> Sent:
    """Nothing is sent unless every run may be exported."""
    from agentlab.runs.otlp.wire import requests_for, trace_id

    for run in runs:
        sendable_parts(run)
    traces: list[SentTrace] = []
    warnings: set[str] = set()
    with receiver.client() as client:
        for run in runs:
            run_id, spans = run.header.id, spans_of(run, experiment_id)
            try:
                warnings |= {receiver.post(client, each) for each in requests_for(run_id, spans)}
            except LabError as error:
                if not traces:
                    raise
                done = f"{len(traces):,} of {len(runs):,} runs were sent before that."
                raise type(error)(error.code, f"{error.message} {done}", error.next_step) from None
            traces.append(
                SentTrace(
                    run_id=run_id,
                    trace_id=trace_id(run_id),
                    spans=len(spans),
                    integrity=run.integrity.status,
                )
            )
            progress(len(traces))
    return Sent(traces=traces, warnings=sorted(warnings - {""}))
