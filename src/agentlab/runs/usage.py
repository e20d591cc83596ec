"""What a run used, added up from its events. One unknown charge makes the total unknown."""

from collections.abc import Iterable
from dataclasses import dataclass

from agentlab.contracts.events import Event, ModelFailed, ModelReplied, ModelRequested, Receipt
from agentlab.contracts.results import Usage


@dataclass
class Tally:
    """The sums are of what is known, so they are lower bounds on which limits can still act."""

    model_calls: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_input_tokens: int = 0
    cost_usd: float = 0.0
    unsettled: int = 0
    tokens_known: bool = True
    cost_known: bool = True

    def add(self, event: Event) -> None:
        match event:
            case Receipt():
                self.tool_calls += 1
            case ModelRequested():
                self.model_calls += event.attempt == 1
                self.unsettled += 1
            case ModelFailed():
                self.unsettled -= 1
                if event.maybe_billed:
                    self.tokens_known = self.cost_known = False
            case ModelReplied(usage=used):
                self.unsettled -= 1
                if used is None:
                    self.tokens_known = self.cost_known = False
                    return
                self.input_tokens += used.input_tokens
                self.output_tokens += used.output_tokens
                self.cached_input_tokens += used.cached_input_tokens
                self.cost_usd += used.cost_usd or 0.0
                self.cost_known &= used.cost_usd is not None


def usage_of(events: Iterable[Event], *, metered: bool) -> Usage:
    """An agent whose model calls the lab cannot see is not `metered`."""
    tally = Tally()
    for event in events:
        tally.add(event)
    whole = metered and not tally.unsettled
    tokens, cost = whole and tally.tokens_known, whole and tally.cost_known
    return Usage(
        model_calls=tally.model_calls if metered else None,
        tool_calls=tally.tool_calls,
        input_tokens=tally.input_tokens if tokens else None,
        output_tokens=tally.output_tokens if tokens else None,
        cached_input_tokens=tally.cached_input_tokens if tokens else None,
        cost_usd=round(tally.cost_usd, 10) if cost else None,
    )
