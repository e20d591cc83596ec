"""The investigation's steps, as the activity panel lists them."""

from dataclasses import dataclass

from agentlab.core.attachments import Picture, pictures_among, without_media
from agentlab.core.events import (
    Attached,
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
from agentlab.core.models import Json
from agentlab.core.trace import Trace
from agentlab.reports.http_calls import Call
from agentlab.reports.narration import BRIEF, arguments_of, delivery_of, narrate

_PAGING = ("captureId", "evidenceSha256", "nextCursor")


@dataclass(frozen=True)
class Step:
    """One step of a run. For a tool call, `title` is the tool and `detail` its arguments."""

    seq: int
    kind: str
    title: str
    detail: str = ""
    result: str = ""
    receipt: Receipt | None = None
    model_text: str = ""
    printed: tuple[tuple[str, Output], ...] = ()

    @property
    def pictures(self) -> list[Picture]:
        assert self.receipt
        if self.receipt.http:
            return []
        return pictures_among(without_media(self.receipt.body)[1])

    @property
    def sent(self) -> dict[str, str]:
        """Return long inputs such as code, of which the step's line shows only the start."""
        assert self.receipt
        given = self.receipt.input if isinstance(self.receipt.input, dict) else {}
        long = {name: text for name, text in given.items() if _is_passage(text)}
        return {name: text for name, text in long.items() if name != "cursor"}

    @property
    def passages(self) -> dict[str, str]:
        """Return the reply's multi-line texts, such as a traceback, which JSON would flatten."""
        assert self.receipt
        body = self.receipt.body if self.receipt.ok else self.receipt.error
        return {name: text for name, text in body.items() if _is_passage(text) and "\n" in text}

    @property
    def rest_of_reply(self) -> Json:
        """Return what a reply holds besides its records, passages and paging fields."""
        assert self.receipt
        shown = [*self.passages, *(["picture"] if self.pictures else [])]
        skipped = (*_PAGING, self.receipt.records_field, *shown)
        return {
            name: part for name, part in self.receipt.body.items() if part and name not in skipped
        }


def step_numbers(trace: Trace, *, running: bool) -> list[int]:
    """List the events to show as steps.

    An agent driven by hand can reach this page, so what it must not know waits for the end.
    """
    events = trace.events
    withheld = (Observed, Attached, Faulted, Intervention) if running else (Observed, Attached)
    return [
        seq
        for seq, event in enumerate(events, start=1)
        if not isinstance(event, withheld) and not _has_its_reply(event, events[seq : seq + 1])
    ]


def _is_passage(value: object) -> bool:
    return isinstance(value, str) and (len(value) > BRIEF or "\n" in value)


def _has_its_reply(event: Event, following: object) -> bool:
    """Say whether a model request was answered. Only a waiting one gets a line."""
    match event, following:
        case ModelRequested(), [ModelReplied() | ModelFailed()]:
            return True
    return False


def step_of(trace: Trace, seq: int) -> Step:
    event = trace.events[seq - 1]
    if call := Call.of(event):
        return Step(
            seq, event.kind, call.request, arguments_of(call.receipt), call.told, call.receipt
        )
    if isinstance(event, Receipt):
        return Step(seq, event.kind, event.tool, arguments_of(event), delivery_of(event), event)
    if isinstance(event, Exited):
        streams = (("stdout", event.stdout), ("stderr", event.stderr))
        printed = tuple((name, output) for name, output in streams if output.bytes)
        return Step(seq, event.kind, narrate(event), printed=printed)
    text = event.text.strip() if isinstance(event, ModelReplied) else ""
    return Step(seq, event.kind, narrate(event), model_text=text)
