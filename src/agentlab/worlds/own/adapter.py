"""A `SimpleWorld` class, behind the interface that all worlds share."""

import copy
import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from random import Random
from typing import Any, get_type_hints

from pydantic import TypeAdapter, create_model
from pydantic_core import to_jsonable_python

from agentlab.checks.extra import Run
from agentlab.core.answers import Answer, answer_among
from agentlab.core.canonical import canonical, sha256
from agentlab.core.cases import Case, Snapshot
from agentlab.core.models import Json, Model, Table
from agentlab.core.results import Check
from agentlab.core.settings import Settings
from agentlab.core.tools import Changed, Tool
from agentlab.core.trace import Trace
from agentlab.core.worlds import (
    CalledOff,
    HasMoves,
    Moved,
    ShowsState,
    TakesAnswer,
    Trial,
    Verifiable,
    World,
)
from agentlab.worlds.conclusions import check_choice
from agentlab.worlds.own.code import Code, CodeFault
from agentlab.worlds.own.simple import Refusal, SimpleWorld, member_of
from agentlab.worlds.tools import declare, invoke, marked_methods, names_of


class Record(Model):
    """Its ID follows from its content, so a thing that has changed is another record."""

    id: str
    value: Any


class Records(Model):
    records: list[Record]


class State(Model):
    fields: Json


class Adapter(World, TakesAnswer, Verifiable, ShowsState, HasMoves):
    takes_stages = True

    def __init__(self, code: Code, kind: type[SimpleWorld]) -> None:
        self._code, self._kind = code, kind
        # A field or a tool may have any name, so no method of pydantic's is called on a world.
        with code.blamed():
            self._json = TypeAdapter(kind)
        self._start, self._check = member_of(kind, "start"), member_of(kind, "check")
        methods = marked_methods(kind, "read", "write")
        if not methods or self._check is SimpleWorld.check:
            raise CodeFault(f"{code.name} needs a `check` method, and tools marked @read or @write")
        self._tools = [self._declare(name, method) for name, method in methods.items()]
        self.version = member_of(kind, "version")
        self.tool_names, self.moves = names_of(kind), tuple(marked_methods(kind, "move"))
        with code.blamed(at=self._check):
            parameters = list(inspect.signature(self._check).parameters)
            if len(parameters) != 3:
                raise code.mistake(self._check, "must take (self, run, expect)")
            expect = get_type_hints(self._check).get(parameters[2], Json)
            self._tables: Any = create_model(
                "Tables", __base__=Table, setup=(kind, ...), expect=(expect, ...)
            )

    def validate(self, case: Case) -> None:
        choices = self._parse(case).setup.conclusions
        if not choices:
            if case.citations or "conclusion" in case.expect:
                raise ValueError("`citations` and `expect.conclusion` need `setup.conclusions`")
        elif len(set(choices)) < 2:
            raise ValueError("`setup.conclusions` must list at least two choices, or none")
        elif case.expect.get("conclusion", choices[0]) not in choices:
            raise ValueError(f"`expect.conclusion` must be one of {', '.join(choices)}")

    def open(
        self, case: Case, seed: int, settings: Settings, called_off: CalledOff | None = None
    ) -> Snapshot:
        world = self._parse(case).setup
        with self._code.blamed(at=self._start):
            self._start(world, Random(f"{case.id} {seed}"))
            state = self._save(world).model_dump()
        return Snapshot(case=case, seed=seed, task=case.task, state=state, expectation=case.expect)

    def tools(self, trial: Trial) -> Sequence[Tool]:
        return [
            replace(tool, handler=functools.partial(self._perform, tool, trial))
            for tool in self._tools
        ]

    def answer_shape(self, snapshot: Snapshot) -> type[Answer] | None:
        choices = tuple(snapshot.state["fields"]["conclusions"])
        return answer_among(choices, cited=snapshot.case.citations) if choices else None

    def observe(self, trial: Trial) -> Json:
        return State.model_validate(trial.state).fields

    def check(self, snapshot: Snapshot, trace: Trace, observed: Json) -> Check:
        outcome = self.verify(snapshot, trace, observed)
        if outcome.status != "fail" and "conclusion" in snapshot.expectation:
            choice = check_choice(snapshot.expectation["conclusion"], trace)
            return choice if choice.status == "fail" else outcome
        return outcome

    def contents(self, state: Json) -> Json:
        return {name: each for name, each in state["fields"].items() if name != "conclusions"}

    def can_verify(self, snapshot: Snapshot) -> bool:
        return True

    def verify(self, snapshot: Snapshot, trace: Trace, observed: Json) -> Check:
        run, check = Run.of(snapshot, trace), self._check
        with self._code.blamed(at=check):
            staged = run.case.model_copy(update={"expect": snapshot.expectation})
            found = check(self._load(observed), run, self._parse(staged).expect)
        return self._code.returned(found, Check, check)

    def intervene(self, trial: Trial, move: str) -> Moved | None:
        method = getattr(self._kind, move)
        with self._code.blamed(at=method):
            world = self._load(self.observe(trial))
            if (summary := method(world)) is None:
                return None
            return Moved(self._code.returned(summary, str, method), self._save(world))

    def _perform(self, tool: Tool, trial: Trial, arguments: Model) -> Records | Changed:
        method = tool.handler
        with self._code.blamed(Refusal, at=method):
            world = self._load(self.observe(trial))
            before = copy.deepcopy(_fields(world))
            found = to_jsonable_python(invoke(tool, arguments, world))
            values = found if isinstance(found, list) else [] if found is None else [found]
            reply = Records(records=[_record(value) for value in values])
            if tool.effect == "write":
                return Changed(reply, self._save(world))
            if _fields(world) != before:
                raise self._code.mistake(method, "changed the state, so it must be marked @write")
            return reply

    def _declare(self, name: str, method: Callable[..., Any]) -> Tool:
        with self._code.blamed(at=method):
            return replace(declare(name, method), output=Records, records_field="records")

    def _parse(self, case: Case) -> Any:
        expect = {key: value for key, value in case.expect.items() if key != "conclusion"}
        return self._tables.model_validate({"setup": case.setup, "expect": expect})

    def _load(self, fields: Json) -> SimpleWorld:
        """A copy all through, since a field that is typed as anything keeps what it is given."""
        return self._json.validate_json(canonical(fields))

    def _save(self, world: SimpleWorld) -> State:
        fields = self._json.dump_python(
            world, mode="json", by_alias=True, round_trip=True, warnings=False
        )
        self._load(fields)  # Now, so that the fault names the method that spoilt it.
        return State(fields=fields)


def _fields(world: SimpleWorld) -> Json:
    return {name: vars(world)[name] for name in type(world).__pydantic_fields__}


def _record(value: Any) -> Record:
    return Record(id=f"record-{sha256(canonical(value))[:12]}", value=value)
