"""The investigation's steps, as the activity panel lists them."""

from dataclasses import dataclass

from agentlab.contracts.events import (
    Event,
    Exited,
    Faulted,
    Intervention,
    ModelFailed,
    ModelReplied,
    ModelRequested,
    Observed,
    Output,
    Receipt,
)
from agentlab.contracts.models import Json
from agentlab.contracts.trace import Trace
from agentlab.runs.narration import arguments_of, delivery_of, narrate

_PAGING = ("captureId", "evidenceSha256", "nextCursor")


@dataclass(frozen=True)
class Step:
    """A tool call has a `receipt`, a title that is its tool, and its filters as `detail`."""

    seq: int
    kind: str
    title: str
    detail: str = ""
    result: str = ""
    receipt: Receipt | None = None
    model_text: str = ""
    printed: tuple[tuple[str, Output], ...] = ()

    @property
    def rest_of_reply(self) -> Json:
        """What a reply told the agent besides its records and the bookkeeping of pages."""
        assert self.receipt
        skipped = (*_PAGING, self.receipt.records_field)
        return {
            name: part for name, part in self.receipt.body.items() if part and name not in skipped
        }


def steps_of(trace: Trace, *, running: bool) -> list[Step]:
    """An agent driven by hand can reach this page, so what it must not know waits for the end."""
    events = trace.events
    withheld = (Observed, Faulted, Intervention) if running else (Observed,)
    return [
        _step(seq, event)
        for seq, event in enumerate(events, start=1)
        if not isinstance(event, withheld) and not _has_its_reply(event, events[seq : seq + 1])
    ]


def _has_its_reply(event: Event, following: object) -> bool:
    """A request is worth a line only while it is being waited for."""
    match event, following:
        case ModelRequested(), [ModelReplied() | ModelFailed()]:
            return True
    return False


def _step(seq: int, event: Event) -> Step:
    if isinstance(event, Receipt):
        return Step(seq, event.kind, event.tool, arguments_of(event), delivery_of(event), event)
    if isinstance(event, Exited):
        streams = (("stdout", event.stdout), ("stderr", event.stderr))
        printed = tuple((name, output) for name, output in streams if output.bytes)
        return Step(seq, event.kind, narrate(event), printed=printed)
    text = event.text.strip() if isinstance(event, ModelReplied) else ""
    return Step(seq, event.kind, narrate(event), model_text=text)
