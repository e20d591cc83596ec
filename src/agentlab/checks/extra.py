"""A check that a case adds to its world's own, and the run as users' checks see it."""

import copy
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from agentlab.checks.effects import Effects, calls_with_outcomes
from agentlab.core.cases import Case, Snapshot
from agentlab.core.events import Faulted, Receipt, Turn
from agentlab.core.matching import ROUTE, as_text, has_arguments, on_route
from agentlab.core.models import Json
from agentlab.core.results import Check
from agentlab.core.tools import names_for_models
from agentlab.core.trace import Trace


@dataclass(frozen=True)
class Run:
    """The saved data of a run. Its `answer` is well-formed, or empty under `trial verify`."""

    case: Case
    seed: int
    answer: Json
    calls: list[Receipt]
    """The receipts. `status` and `body` are what the agent saw, and `outcome` is what happened."""
    faults: list[Faulted]
    observed: Json
    """What the world held at the end."""
    trace: Trace

    @classmethod
    def of(cls, snapshot: Snapshot, trace: Trace) -> "Run":
        """Copy a run's data, so that no check can change what another reads, or what is sealed."""
        own = Trace(copy.deepcopy(trace.events))
        return cls(
            case=snapshot.case.model_copy(deep=True),
            seed=snapshot.seed,
            answer=own.answer or {},
            calls=calls_with_outcomes(own, snapshot.case.idempotency_key),
            faults=[event for event in own.events if isinstance(event, Faulted)],
            observed=own.observed or {},
            trace=own,
        )

    @property
    def reply(self) -> str:
        """The agent's plain reply, or "" if it gave none."""
        return self.trace.reply

    @property
    def turns(self) -> list[Turn]:
        """What the user `said` and the agent's `reply`, in a conversation. `reply` is the last."""
        return self.trace.turns

    @property
    def row(self) -> Json:
        """The case's row in its file of `tasks`."""
        return self.case.row

    @property
    def before(self) -> Json:
        """The state of an app's services before the agent started, by service name."""
        return self._state("before")

    @property
    def after(self) -> Json:
        """The state of an app's services once the agent had ended, by service name."""
        return self._state("after")

    def _state(self, moment: str) -> Json:
        state: Json = self.observed.get(moment, {}) if self.case.world == "app" else {}
        return state

    def effects(self, tool: str, /, **arguments: Any) -> Effects:
        """Count how often a tool took effect with these arguments, whatever its other ones were."""
        terms = ", ".join(f"{name}={as_text(value)}" for name, value in arguments.items())
        calls = [c for c in self._calls_to(tool) if has_arguments(c.input, arguments)]
        return Effects.of(f"{tool}({terms})" if terms else tool, calls)

    def _calls_to(self, tool: str) -> list[Receipt]:
        if ROUTE.fullmatch(tool) or self.case.world == "app":
            return [call for call in self.calls if on_route(tool, call.tool)]
        names = names_for_models(self.case.tools)
        called = {tool, names.get(tool), re.sub(r"\W", "_", tool)}
        if called.isdisjoint([*names, *names.values(), *(n.replace("-", "_") for n in names)]):
            raise ValueError(f"the case has no tool {tool!r}")
        return [call for call in self.calls if call.tool in called]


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
