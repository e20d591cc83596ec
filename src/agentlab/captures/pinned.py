"""Find the capture that a run is pinned to, and the requests in it that its case watches."""

from typing import Annotated, Any

from pydantic import Field, field_validator

from agentlab.captures.folder import Capture
from agentlab.captures.library import Library, Location
from agentlab.captures.retelling import retold, with_errors_joined
from agentlab.core.captures import EVERY_PATH, Pins, Ready, Watch
from agentlab.core.cases import Case, Snapshot
from agentlab.core.models import Json, Model, Table
from agentlab.core.settings import Settings

_Status = Annotated[int, Field(ge=100, le=499, strict=True)]


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


class ReadyRule(Table):
    status: tuple[_Status, ...] = ()
    fields: Json = Field(default_factory=dict)
    lists: tuple[str, ...] = ()

    _one_or_more = field_validator("status", "lists", mode="before")(as_list)


class WatchRule(Table):
    paths: tuple[Annotated[str, Field(pattern=r"^[/*]")], ...] = Field((EVERY_PATH,), min_length=1)
    ready: ReadyRule = Field(default_factory=ReadyRule)

    _one_or_more = field_validator("paths", mode="before")(as_list)

    @property
    def watch(self) -> Watch:
        rule = self.ready
        ready = Ready(status=rule.status or None, fields=rule.fields, lists=rule.lists)
        return Watch(path=self.paths, ready=ready)


class RecordingState(Model):
    """The state of a run on a capture: where the capture is, and its hashes."""

    app: str
    capture_id: str
    shelf: Location
    pins: Pins


def pinned_capture(snapshot: Snapshot, settings: Settings) -> Capture:
    state = RecordingState.model_validate(snapshot.state)
    capture = Library(settings.captures).open_pinned(state.capture_id, state.shelf, state.pins)
    if snapshot.case.setup.get("vary"):
        return retold(capture, snapshot.seed)
    return with_errors_joined(capture) if snapshot.case.setup.get("join_errors") else capture


def named_watch(case: Case) -> Watch | None:
    """Return the case's `setup.watch`, which replaces the one in the capture's manifest."""
    rule = case.setup.get("watch")
    return None if rule is None else WatchRule.model_validate(rule).watch
