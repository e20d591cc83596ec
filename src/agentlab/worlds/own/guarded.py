"""A user's world, held to the interface: whatever it does wrong is a fault with a file and line."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from agentlab.core.answers import Answer
from agentlab.core.canonical import canonical
from agentlab.core.cases import Case, Snapshot
from agentlab.core.errors import BadInput, LabError
from agentlab.core.events import Receipt
from agentlab.core.models import Json, Model
from agentlab.core.results import Check, Conduct, Fact
from agentlab.core.settings import Settings
from agentlab.core.tools import Changed, Tool
from agentlab.core.trace import Trace
from agentlab.core.worlds import CalledOff, Moved, SharedServer, Trial, World
from agentlab.worlds.own.code import Code, CodeFault

log = logging.getLogger(__name__)

T = TypeVar("T")


class Guarded(World):
    def __init__(self, code: Code, world: World) -> None:
        self._code, self._world = code, world
        self.name, self.version = code.name, world.version
        self.tool_names, self.moves = world.tool_names, world.moves
        self.held, self.takes_stages = world.held, world.takes_stages
        self.has_reference = self.needs_evidence = False
        if type(self.version) is not int or self.version < 1:
            raise CodeFault(f"{code.name}: `version` must be a whole number from 1")

    def validate(self, case: Case) -> None:
        with self._code.blamed(ValueError):
            self._world.validate(case)

    def sources(self, case: Case, folder: Path) -> dict[str, str]:
        with self._code.blamed(ValueError):
            return dict(self._world.sources(case, folder))

    def runs_code(self, case: Case) -> bool:
        return True

    def variables(self, case: Case) -> Sequence[str]:
        with self._code.blamed(at=self._world.variables):
            return list(self._world.variables(case))

    def server(self, case: Case) -> SharedServer | None:
        with self._code.blamed(at=self._world.server):
            return self._world.server(case)

    def check_available(self, case: Case, settings: Settings) -> None:
        with self._code.blamed(LabError):
            self._world.check_available(case, settings)

    def open(
        self, case: Case, seed: int, settings: Settings, called_off: CalledOff | None = None
    ) -> Snapshot:
        with self._code.blamed(LabError, at=self._world.open):
            opened = self._world.open(case, seed, settings, called_off)
            canonical(self._code.returned(opened, Snapshot, self._world.open))
            return opened

    def tools(self, trial: Trial) -> Sequence[Tool]:
        with self._code.blamed(at=self._world.tools):
            return [self._guard(tool) for tool in self._world.tools(trial)]

    def answer_shape(self, snapshot: Snapshot) -> type[Answer]:
        shape = self._call(self._world.answer_shape, type, snapshot)
        if not issubclass(shape, Answer):
            raise self._code.mistake(self._world.answer_shape, "must return a kind of Answer")
        return shape

    def settle(self, snapshot: Snapshot) -> None:
        self._call(self._world.settle, object, snapshot)

    def observe(self, trial: Trial) -> Json:
        # A crash in listing the tools leaves no receipt, and must not count against the agent.
        self.tools(trial)
        observed = self._call(self._world.observe, dict, trial)
        with self._code.blamed(at=self._world.observe):
            canonical(observed)
        return observed

    def check(self, snapshot: Snapshot, trace: Trace, observed: Json) -> Check:
        return self._call(self._world.check, Check, snapshot, trace, observed)

    def contents(self, state: Json) -> Json | None:
        with self._code.blamed(at=self._world.contents):
            return self._world.contents(state)

    def can_verify(self, snapshot: Snapshot) -> bool:
        return self._call(self._world.can_verify, bool, snapshot)

    def verify(self, snapshot: Snapshot, trace: Trace, observed: Json) -> Check:
        return self._call(self._world.verify, Check, snapshot, trace, observed)

    def conduct(self, snapshot: Snapshot, trace: Trace, observed: Json) -> Conduct:
        return self._call(self._world.conduct, Conduct, snapshot, trace, observed)

    def intervene(self, trial: Trial, move: str) -> Moved | None:
        with self._code.blamed():
            moved = self._world.intervene(trial, move)
        return None if moved is None else self._code.returned(moved, Moved, self._world.intervene)

    def facts(self, snapshot: Snapshot, observed: Json) -> Sequence[Fact]:
        with self._code.blamed(at=self._world.facts):
            return list(self._world.facts(snapshot, observed))

    def close(self, snapshot: Snapshot) -> None:
        try:
            self._call(self._world.close, object, snapshot)
        except CodeFault as error:  # The run's result does not depend on it.
            log.warning("The world could not be closed. %s", error)

    def _call(self, method: Callable[..., object], kind: type[T], *arguments: object) -> T:
        with self._code.blamed(at=method):
            return self._code.returned(method(*arguments), kind, method)

    def _guard(self, tool: Tool) -> Tool:
        def handler(arguments: Any) -> Any:
            with self._code.blamed(BadInput, at=tool.handler):
                done = tool.handler(arguments)
                reply = done.reply if isinstance(done, Changed) else done
                body = self._code.returned(reply, Model, tool.handler).model_dump()
                # What cannot be saved would otherwise fail later, with no receipt to show for it.
                saved = {"tool": tool.name, "effect": tool.effect, "input": None, "status": 200}
                canonical(Receipt(**saved, body=body, records_field=tool.records_field))
                canonical(done.state if isinstance(done, Changed) else None)
                return done

        return replace(tool, handler=handler)
