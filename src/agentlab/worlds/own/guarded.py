"""Wrap a user's world, so that each of its mistakes is a fault that names a file and line."""

import functools
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from types import new_class
from typing import Any, TypeVar

from agentlab.core.answers import Answer
from agentlab.core.canonical import canonical
from agentlab.core.cases import Case, Snapshot
from agentlab.core.errors import BadInput, LabError
from agentlab.core.events import Receipt
from agentlab.core.models import Json, Model
from agentlab.core.results import Check, Conduct
from agentlab.core.settings import Settings
from agentlab.core.tools import Changed, Tool
from agentlab.core.trace import Trace
from agentlab.core.worlds import (
    CalledOff,
    HasFacts,
    HasMoves,
    HasSources,
    JudgesConduct,
    Moved,
    RunsCode,
    Settles,
    SharedServer,
    ShowsState,
    TakesAnswer,
    Trial,
    UsesServer,
    Verifiable,
    World,
)
from agentlab.worlds.own.code import Code, CodeFault

log = logging.getLogger(__name__)

T = TypeVar("T")

_ABILITIES = (
    TakesAnswer,
    Verifiable,
    ShowsState,
    HasMoves,
    JudgesConduct,
    HasFacts,
    Settles,
    HasSources,
    UsesServer,
)
"""The protocols that a user's world may implement. The others are for bundled worlds."""

_RESULTS: dict[str, type] = {
    "can_verify": bool,
    "verify": Check,
    "contents": object,
    "intervene": Moved,
    "conduct": Conduct,
    "facts": Iterable,
    "settle": object,
    "sources": Mapping,
    "shared_server": SharedServer,
    "passed_variables": Sequence,
    "answer_shape": type,
}
"""The type that each of their methods must return."""
_MAY_RETURN_NONE = ("intervene", "shared_server", "answer_shape")


def with_defaults(kind: type[World]) -> type[World]:
    """Extend a world with each protocol that it implements in part, for the other members."""
    begun = [
        ability
        for ability in _ABILITIES
        if ability not in kind.__mro__
        and any(hasattr(kind, name) for name in vars(ability) if not name.startswith("_"))
    ]
    return new_class(kind.__name__, (kind, *begun))


class Guarded(World, RunsCode):
    """A user's world. It has an optional method only if the world that it wraps has."""

    def __init__(self, code: Code, world: World) -> None:
        self._code, self._world = code, world
        self.version, self.tool_names = world.version, world.tool_names
        self.held, self.takes_stages = world.held, world.takes_stages
        if type(self.version) is not int or self.version < 1:
            raise CodeFault(f"{code.name}: `version` must be a whole number from 1")
        if isinstance(world, HasMoves):
            self.moves = world.moves
        for name in _RESULTS:
            if hasattr(world, name):
                setattr(self, name, functools.partial(self._call_optional, name))

    def validate(self, case: Case) -> None:
        with self._code.reporting_errors(ValueError):
            self._world.validate(case)

    def runs_code(self, case: Case) -> bool:
        return True

    def check_available(self, case: Case, settings: Settings) -> None:
        with self._code.reporting_errors(LabError):
            self._world.check_available(case, settings)

    def open(
        self, case: Case, seed: int, settings: Settings, called_off: CalledOff | None = None
    ) -> Snapshot:
        with self._code.reporting_errors(LabError, at=self._world.open):
            opened = self._world.open(case, seed, settings, called_off)
            canonical(self._code.returned(opened, Snapshot, self._world.open))
            return opened

    def tools(self, trial: Trial) -> Sequence[Tool]:
        with self._code.reporting_errors(at=self._world.tools):
            return [self._guard(tool) for tool in self._world.tools(trial)]

    def observe(self, trial: Trial) -> Json:
        # A crash in listing the tools leaves no receipt, and must not count against the agent.
        self.tools(trial)
        observed = self._call(self._world.observe, dict, trial)
        with self._code.reporting_errors(at=self._world.observe):
            canonical(observed)
        return observed

    def check(self, snapshot: Snapshot, trace: Trace, observed: Json) -> Check:
        return self._call(self._world.check, Check, snapshot, trace, observed)

    def close(self, snapshot: Snapshot) -> None:
        try:
            self._call(self._world.close, object, snapshot)
        except CodeFault as error:  # The run's result does not depend on it.
            log.warning("The world could not be closed. %s", error)

    def _call(self, method: Callable[..., object], kind: type[T], *arguments: object) -> T:
        with self._code.reporting_errors(at=method):
            return self._code.returned(method(*arguments), kind, method)

    def _call_optional(self, name: str, *arguments: object) -> object:
        method = getattr(self._world, name)
        # `sources` reports a mistake in the case, and not in the world, as a ValueError.
        allowed = [ValueError] if name == "sources" else []
        with self._code.reporting_errors(*allowed, at=method):
            result = method(*arguments)
            if result is None and name in _MAY_RETURN_NONE:
                return None
            self._code.returned(result, _RESULTS[name], method)
            if name == "answer_shape" and not issubclass(result, Answer):
                raise self._code.mistake(method, "must return a kind of Answer")
            return result

    def _guard(self, tool: Tool) -> Tool:
        def handler(arguments: Any) -> Any:
            with self._code.reporting_errors(BadInput, at=tool.handler):
                done = tool.handler(arguments)
                reply = done.reply if isinstance(done, Changed) else done
                body = self._code.returned(reply, Model, tool.handler).model_dump()
                # What cannot be saved would otherwise fail later, with no receipt to show for it.
                saved = {"tool": tool.name, "effect": tool.effect, "input": None, "status": 200}
                canonical(Receipt(**saved, body=body, records_field=tool.records_field))
                canonical(done.state if isinstance(done, Changed) else None)
                return done

        return replace(tool, handler=handler)
