"""Add up what a run used from its events. One unknown charge makes the total unknown."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from agentlab.core.events import (
    USER_CALLS,
    Event,
    Extracting,
    Launched,
    ModelFailed,
    ModelReplied,
    ModelRequested,
    Noted,
    Receipt,
)
from agentlab.core.results import Extraction, Usage

FREE_MODEL = "free_model"
"""The code of the note that opens a run whose model is priced at zero."""
PARTLY_TAPPED = "partly_tapped"
"""The code of the note that a program also holds the key of a provider that is not tapped."""


@dataclass
class Tally:
    """Running totals of what is known. They are lower bounds, on which limits can still act."""

    model_calls: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_input_tokens: int = 0
    cost_usd: float = 0.0
    unsettled: int = 0
    tokens_known: bool = True
    charges_known: bool = True
    free: bool = False
    partly_tapped: bool = False
    launch: Launched | None = None

    @property
    def seen(self) -> bool:
        """Whether the lab saw every model call. An unisolated program can go round its tap."""
        launch = self.launch
        if launch is None or launch.isolated:
            return True
        return launch.tapped and self.model_calls > 0 and not self.partly_tapped

    @property
    def cost_known(self) -> bool:
        """Whether the total cost is known, which it always is for a free model."""
        return self.free or (self.charges_known and not self.unsettled)

    def add(self, event: Event) -> None:
        match event:
            case Receipt():
                self.tool_calls += 1
            case Launched():
                self.launch = event
            case Noted():
                self.free |= event.code == FREE_MODEL
                self.partly_tapped |= event.code == PARTLY_TAPPED
            case ModelRequested():
                self.model_calls += event.attempt == 1
                self.unsettled += 1
            case ModelFailed(usage=None):
                self.unsettled -= 1
                if event.maybe_billed:
                    self.tokens_known = self.charges_known = False
            case ModelReplied(usage=used) | ModelFailed(usage=used):
                self.unsettled -= 1
                if used is None:
                    self.tokens_known = self.charges_known = False
                    return
                self.input_tokens += used.input_tokens
                self.output_tokens += used.output_tokens
                self.cached_input_tokens += used.cached_input_tokens
                self.cost_usd += used.cost_usd or 0.0
                self.charges_known &= used.cost_usd is not None


def usage_of(events: Iterable[Event], *, metered: bool) -> Usage:
    """Add up the agent's own usage. A person is not `metered`: the lab sees no calls of theirs."""
    tally = Tally()
    for event in takewhile(lambda event: not isinstance(event, Extracting), events):
        if not is_the_users(event):
            tally.add(event)
    return _usage(tally, metered=metered)


def is_the_users(event: Event) -> bool:
    return (
        isinstance(event, ModelRequested | ModelReplied | ModelFailed) and event.call > USER_CALLS
    )


def user_of(events: Sequence[Event]) -> Extraction | None:
    """Add up what a simulated user's model used."""
    tally, own = Tally(), list(filter(is_the_users, events))
    for event in own:
        tally.add(event)
    models = [event.model for event in own if isinstance(event, ModelRequested)]
    return Extraction(model=models[0], usage=_usage(tally, metered=True)) if models else None


def _usage(tally: Tally, *, metered: bool) -> Usage:
    metered = metered and tally.seen
    tokens = metered and tally.tokens_known and not tally.unsettled
    cost = metered and tally.cost_known
    return Usage(
        model_calls=tally.model_calls if metered else None,
        tool_calls=tally.tool_calls,
        input_tokens=tally.input_tokens if tokens else None,
        output_tokens=tally.output_tokens if tokens else None,
        cached_input_tokens=tally.cached_input_tokens if tokens else None,
        cost_usd=round(tally.cost_usd, 10) if cost else None,
    )


def extraction_of(events: Sequence[Event]) -> Extraction | None:
    for position, event in enumerate(events, start=1):
        if isinstance(event, Extracting):
            return Extraction(model=event.model, usage=usage_of(events[position:], metered=True))
    return None
