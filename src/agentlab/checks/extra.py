"""A check that a case adds to its world's own, and the run as users' checks see it."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

from agentlab.contracts.cases import Case, Snapshot
from agentlab.contracts.events import Faulted, Receipt
from agentlab.contracts.models import Json
from agentlab.contracts.results import Check
from agentlab.contracts.trace import Trace


@dataclass(frozen=True)
class Run:
    """The saved data of a run. Its `answer` is well-formed, or empty under `trial verify`."""

    case: Case
    seed: int
    answer: Json
    calls: list[Receipt]
    """In order, as the agent saw them: a call whose response was lost has status 504."""
    faults: list[Faulted]
    observed: Json
    """What the world held at the end."""
    trace: Trace

    @classmethod
    def of(cls, snapshot: Snapshot, trace: Trace) -> "Run":
        """A copy, so that no check can change what another one reads, or what is sealed."""
        own = Trace(copy.deepcopy(trace.events))
        return cls(
            case=snapshot.case.model_copy(deep=True),
            seed=snapshot.seed,
            answer=own.answer or {},
            calls=list(own.receipts.values()),
            faults=[event for event in own.events if isinstance(event, Faulted)],
            observed=own.observed or {},
            trace=own,
        )


@dataclass(frozen=True)
class ExtraCheck:
    function: Callable[[Run], Check]
    version: int

    def __call__(self, run: Run) -> Check:
        return self.function(run)


def check(*, version: int) -> Callable[[Callable[[Run], Check]], ExtraCheck]:
    """Mark a pure function as an extra check. Raise `version` when it could decide otherwise."""
    if type(version) is not int or version < 1:
        raise ValueError("`version` must be a whole number from 1")
    return lambda function: ExtraCheck(function, version)
