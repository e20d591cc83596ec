"""Everything that can happen in a run. Events are appended, never changed, and sealed."""

import functools
import operator
from typing import Annotated, Any, Literal, Self

from pydantic import Field, TypeAdapter, model_validator

from agentlab.core.diffs import Change
from agentlab.core.instants import Instant, now
from agentlab.core.models import Json, Model
from agentlab.core.phrases import listed

Via = Literal["http", "cli", "mcp"]
CallOutcome = Literal["happened", "did_not_happen", "unknown"]

USER_CALLS = 1_000_000
"""A simulated user's model calls are numbered from here, apart from the agent's."""


class _Event(Model):
    at: Instant = Field(default_factory=now)


def _has_id(record: Any) -> bool:
    return isinstance(record, dict) and isinstance(record.get("id"), str)


class Wire(Model):
    """A call's transport, duration and size. `/mcp` counts its own requests' bytes."""

    via: Via
    ms: int | float
    request_bytes: int | None


class Served(Model):
    """A service's own reply, whatever the agent was shown. Of its headers, only one is kept."""

    status: int
    body: Any
    """Its JSON or text. A long or binary one is described by `bytes` and `sha256`."""
    location: str | None = None


class HttpCall(Model):
    """The call behind a receipt in an app. Times are seconds since the agent started.

    A tool's call is put in the terms of a request, so that the same rules judge it.
    """

    service: str
    method: str
    path: str
    query: Json = Field(default_factory=dict)
    key_sha256: str | None = None
    """Of its idempotency key, whether that was in a header or in the body."""
    served: Served | None
    """None if the service was not called, or gave no reply."""
    ended: Literal["replied", "reset", "gave_up", "waiting"]
    """How it ended for the agent. `waiting` means that it was still open when the agent ended."""
    began_at: float
    ended_at: float
    served_at: float | None = None
    retry_after: float | None = None
    fault: str | None = None
    """The kind of the planned fault that it met."""
    tool_of: Literal["mcp", "function"] | None = Field(default=None, exclude_if=operator.not_)
    idempotent: bool = Field(default=False, exclude_if=operator.not_)
    """Whether its MCP server says that repeating it does nothing more."""


class Receipt(_Event):
    """What one tool call delivered, committed by the gateway before it replies."""

    kind: Literal["receipt"] = "receipt"
    tool: str
    effect: Literal["read", "write"]
    input: Any
    status: int
    body: Json
    records_field: str | None = None
    lab_fault: bool = False
    checks: bool = Field(default=False, exclude_if=operator.not_)
    wire: Wire | None = Field(default=None, exclude_if=operator.not_)
    outcome: CallOutcome | None = Field(default=None, exclude_if=operator.not_)
    """Whether a write took effect, whatever the agent was shown. Older runs may not say."""
    changes: tuple[Change, ...] = Field(default=(), exclude_if=operator.not_)
    """What a write changed in a `SimpleWorld`, in a run with planned faults."""
    http: HttpCall | None = Field(default=None, exclude_if=operator.not_)
    """Set for a request to the user's own service. `status` is then 0 if the agent got no reply."""

    @model_validator(mode="after")
    def _is_readable(self) -> Self:
        """Validate the parts of a lab tool's body that checks and pages rely on."""
        if self.http:
            return self
        for records in (self.records, self.body.get("oversized", [])):
            if not (isinstance(records, list) and all(map(_has_id, records))):
                raise ValueError("records must be a list of objects that each have an `id`")
        if not isinstance(self.error, dict):
            raise ValueError("`error` must be an object")
        return self

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 400 if self.http else self.status == 200

    @property
    def method(self) -> str | None:
        return self.http.method if self.http else None

    @property
    def path(self) -> str | None:
        return self.http.path if self.http else None

    @property
    def records(self) -> list[Json]:
        """The records in this reply that an answer may cite."""
        return self.body.get(self.records_field, []) if self.ok and self.records_field else []

    @property
    def error(self) -> dict[str, str]:
        """The lab's own error. The body of a user's service may hold anything."""
        return {} if self.ok or self.http else self.body.get("error", {})


class Answered(_Event):
    kind: Literal["answer"] = "answer"
    answer: Json


class Turn(_Event):
    """One message of a conversation, and the agent's reply or why it gave none."""

    kind: Literal["turn"] = "turn"
    said: str
    reply: str | None
    error: str | None = None
    """Set if the agent itself answered with an error."""
    ended_at: float
    """In seconds since the agent started, as a call's times are."""


class Intervention(_Event):
    """Someone other than the agent changed the world. The agent is not told."""

    kind: Literal["intervention"] = "intervention"
    summary: str
    detail: Json


class Faulted(_Event):
    """A planned fault fired. `withheld` is a reply that the agent never received."""

    kind: Literal["fault"] = "fault"
    fault: str
    tool: str
    summary: str
    withheld: Json | None = None
    number: int | None = Field(default=None, exclude_if=operator.not_)
    """Which of the run's planned faults it is, from 1."""
    outcome: CallOutcome | None = Field(default=None, exclude_if=operator.not_)
    """Set on the second event of a tool's `late_commit`, which says what the write then did."""
    changes: tuple[Change, ...] = Field(default=(), exclude_if=operator.not_)
    """What that write changed, as in a receipt."""
    lab_fault: bool = Field(default=False, exclude_if=operator.not_)
    """Whether that write failed through the lab's own fault. `withheld` is then the error."""


class Observed(_Event):
    """What the world held once the agent had stopped. The agent never sees it."""

    kind: Literal["observation"] = "observation"
    facts: Json


class StageEnded(_Event):
    """The agent moved on. It is told neither what was observed nor how that stage is judged."""

    kind: Literal["stage_end"] = "stage_end"
    stage: int
    facts: Json
    state: Json


class Verified(_Event):
    """A person asked for the independent check. One that passed stands in for an answer."""

    kind: Literal["verification"] = "verification"
    revision: int | None
    passed: bool
    reason: str = ""
    ms: float = 0


class CallUsage(Model):
    """What one model call used. Cached tokens are part of the input; an unknown cost is None."""

    input_tokens: int
    output_tokens: int
    cached_input_tokens: int = 0
    cost_usd: float | None = None


class ModelRequested(_Event):
    """One attempt at a model call. It holds only the messages that no earlier event holds."""

    kind: Literal["model_request"] = "model_request"
    call: int
    attempt: int
    model: str
    max_output_tokens: int
    estimated_input_tokens: int
    most_cost_usd: float | None = None
    """What the estimated input and the whole output cap would cost, where the price is known."""
    messages: list[Json]


class RequestedCall(Model):
    """A tool call as the model wrote it, under an ID that the lab chose."""

    id: str
    name: str
    arguments: str


class ModelReplied(_Event):
    kind: Literal["model_reply"] = "model_reply"
    call: int
    model: str | None
    text: str
    thinking: str = ""
    tool_calls: list[RequestedCall]
    finish_reason: str | None
    usage: CallUsage | None
    replayed: bool = Field(default=False, exclude_if=operator.not_)
    """Whether an earlier run got this reply to the same request, so that no model was called."""

    def as_replayed(self) -> Self:
        used = self.usage or CallUsage(input_tokens=0, output_tokens=0)
        free = used.model_copy(update={"cost_usd": 0.0})
        return self.model_copy(update={"usage": free, "replayed": True})


class ModelFailed(_Event):
    """An attempt that brought no reply. One that the provider never refused may still be billed."""

    kind: Literal["model_error"] = "model_error"
    call: int
    attempt: int
    status: int | None
    message: str
    maybe_billed: bool
    retry_in_seconds: float | None
    usage: CallUsage | None = Field(default=None, exclude_if=operator.not_)
    """What an aborted reply used, if the server said."""


class Noted(_Event):
    """Something that the model loop refused or had to say, such as a call to an unknown tool."""

    kind: Literal["note"] = "note"
    code: str
    message: str


class Launched(_Event):
    """The lab started an agent's program. Of its variables, only the names are saved."""

    kind: Literal["launch"] = "launch"
    command: list[str]
    variables: list[str]
    unset_variables: list[str]
    from_copy: bool
    tapped: bool
    isolated: bool = False
    confinement: Literal["confined", "unconfined"] | None = Field(
        default=None, exclude_if=operator.not_
    )
    """Whether the lab's keys and answers were hidden from it. Earlier releases did not say."""
    git_revision: str | None
    git_changes_sha256: str | None


class Output(Model):
    text: str
    bytes: int
    omitted_bytes: int = 0


class Exited(_Event):
    """The agent's program ended.

    `status` is negative for a signal, and None if the lab had to end the program.
    """

    kind: Literal["exit"] = "exit"
    status: int | None
    stdout: Output
    stderr: Output


class Tampering(_Event):
    """Files that the guard watches were changed while the agent's code ran."""

    kind: Literal["tampering"] = "tampering"
    paths: list[str]

    @property
    def summary(self) -> str:
        return f"Guarded files changed while the agent ran: {listed(self.paths, most=10)}."


class Extracting(_Event):
    """The agent ended in prose. The model calls from here on are the lab's, to read it."""

    kind: Literal["extraction"] = "extraction"
    model: str
    claims: bool = Field(default=False, exclude_if=operator.not_)
    """Whether it is read for what it claims of writes, and not as an answer."""


class Claim(Model):
    """One thing that a reply says of a write."""

    says: Literal["done", "not_done", "unsure"]
    quote: str
    """The words of the reply that say it, exactly as written."""
    verb: str = ""
    """The action, as one English word: `refund`. Empty for "it failed" or "it went through"."""
    noun: str = ""
    """What it was done to, as one English word: `order`. Empty for "it"."""
    ids: tuple[str, ...] = ()
    """The IDs of the things that it was done to."""
    amounts: tuple[float, ...] = ()
    """The sums of money that it names, in whole units such as dollars."""
    by_agent: bool = False
    """Whether the writer says that they did it themselves."""
    earlier: bool = False
    """Whether it is said to have been so already, before this request."""


class ClaimsRead(_Event):
    """A model read the reply. Judging uses these claims, and so needs no model itself."""

    kind: Literal["claims"] = "claims"
    claims: list[Claim]


class Attached(_Event):
    """A file that the run made. It is stored under its hash, and so is sealed with this event."""

    kind: Literal["attachment"] = "attachment"
    name: str
    sha256: str
    bytes: int


Event = (
    Receipt
    | Answered
    | Turn
    | Intervention
    | Faulted
    | Observed
    | StageEnded
    | Verified
    | ModelRequested
    | ModelReplied
    | ModelFailed
    | Noted
    | Launched
    | Exited
    | Tampering
    | Extracting
    | ClaimsRead
    | Attached
)


def parse_event(payload: Any) -> Event:
    return _adapter().validate_python(payload)


@functools.cache
def _adapter() -> TypeAdapter[Event]:
    return TypeAdapter(Annotated[Event, Field(discriminator="kind")])
