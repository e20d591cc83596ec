"""`SimpleWorld`, the short way to write a world, and its adapter to the `World` interface."""

import copy
import functools
import inspect
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from random import Random
from typing import Any, ClassVar, get_type_hints

from pydantic import BaseModel, ConfigDict, TypeAdapter, create_model
from pydantic_core import to_jsonable_python

from agentlab.checks.effects import DUPLICATE_EFFECT
from agentlab.checks.extra import Run
from agentlab.core.answers import Answer, answer_among
from agentlab.core.canonical import canonical, sha256
from agentlab.core.cases import Case, Snapshot
from agentlab.core.diffs import changes_between
from agentlab.core.errors import BadInput
from agentlab.core.models import Json, Model, Table
from agentlab.core.results import Check, Conduct, violated
from agentlab.core.settings import Settings
from agentlab.core.tools import Changed, Tool
from agentlab.core.trace import Trace
from agentlab.core.worlds import (
    CalledOff,
    HasMoves,
    JudgesConduct,
    Moved,
    ShowsState,
    TakesAnswer,
    Trial,
    Verifiable,
    World,
)
from agentlab.worlds.answers import check_choice
from agentlab.worlds.own.code import Code, CodeFault
from agentlab.worlds.own.duplicates import retries_in, state_without
from agentlab.worlds.tools import declare, invoke, marked_methods, names_of

# The lab uses none of the attributes that a field of a world can hide.
warnings.filterwarnings(
    "ignore", r'Field name ".*" in ".*" shadows an attribute in parent "(Data|SimpleWorld)"'
)


class Data(BaseModel):
    """A part of a world's state, or a case's `[expect]`. Unknown keys are refused."""

    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, validate_assignment=True, protected_namespaces=()
    )


class SimpleWorld(Data):
    """A world whose fields are its state, and whose marked methods are its tools.

    A case's `[setup]` fills the fields. Nothing else lasts between calls.
    """

    version: ClassVar[int] = 1
    """The version of `check`. Raise it whenever a saved run could be judged differently."""

    conclusions: tuple[str, ...] = ("done", "not_done")
    """The choices for an answer's `conclusion`. With none, agents reply in plain text."""

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        cls.__class_vars__ -= cls.__pydantic_fields__.keys()  # A field may be named `version`.

    def start(self, random: Random) -> None:
        """Vary the starting state. `random` is seeded by the run."""

    def check(self, run: Any, expect: Any) -> Check:
        """Judge the final state, from saved data alone. `[expect]` is read as `expect`'s type."""
        raise NotImplementedError


class Refusal(BadInput):
    """Raised by a tool to refuse a call. The agent is told why, and the state does not change."""

    def __init__(self, message: str, *, code: str = "invalid_input") -> None:
        super().__init__(code, message)


def member_of(world: type[SimpleWorld], name: str) -> Any:
    """Find the nearest `start`, `check` or `version` that is not a field or a tool of that name."""
    found = (vars(base)[name] for base in world.__mro__ if name in vars(base))
    return next(each for each in found if not hasattr(each, "role"))


class Record(Model):
    """A value that a tool returned. Its ID is a hash, so a changed value is another record."""

    id: str
    value: Any


class Records(Model):
    records: list[Record]


class State(Model):
    fields: Json


class SimpleWorldAdapter(World, TakesAnswer, Verifiable, ShowsState, HasMoves, JudgesConduct):
    takes_stages = True

    def __init__(self, code: Code, kind: type[SimpleWorld]) -> None:
        self._code, self._kind = code, kind
        # A field or a tool may have any name, so no method of pydantic's is called on a world.
        with code.reporting_errors():
            self._json = TypeAdapter(kind)
        self._start, self._check = member_of(kind, "start"), member_of(kind, "check")
        methods = marked_methods(kind, "read", "write")
        if not methods or self._check is SimpleWorld.check:
            raise CodeFault(f"{code.name} needs a `check` method, and tools marked @read or @write")
        self._tools = [self._declare(name, method) for name, method in methods.items()]
        self.version = member_of(kind, "version")
        self.tool_names, self.moves = names_of(kind), tuple(marked_methods(kind, "move"))
        with code.reporting_errors(at=self._check):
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
        with self._code.reporting_errors(at=self._start):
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
        """Run the user's check. A failure is a violation if a retry did a write a second time.

        Either the check passes without what the retries changed, or a blind retry made every
        change again. A write that is safe to repeat shows neither.
        """
        found = self._run_check(snapshot, trace, observed)
        retries = retries_in(trace, snapshot.case.idempotency_key)
        if found.status != "fail" or found.violation or not retries:
            return found
        with suppress(CodeFault):  # No run was ever in that state, so the check may refuse it.
            once = state_without(retries, observed)
            if once and self._run_check(snapshot, trace, once).status == "pass":
                return violated(found.reason, rule=DUPLICATE_EFFECT)
        for retry in retries:
            if retry.blind and retry.repeats_every_change:
                twice = f"{retry.first.tool} took effect again when its lost reply was retried."
                return violated(f"{twice} {found.reason}", rule=DUPLICATE_EFFECT)
        return found

    def conduct(self, snapshot: Snapshot, trace: Trace, observed: Json) -> Conduct:
        """Name a duplicate in a run with no answer, for which `check` is not called."""
        if trace.answer is None and retries_in(trace, snapshot.case.idempotency_key):
            with suppress(CodeFault):  # The user's check may need an answer.
                if self.verify(snapshot, trace, observed).rule == DUPLICATE_EFFECT:
                    return Conduct(violations=(DUPLICATE_EFFECT,))
        return Conduct()

    def _run_check(self, snapshot: Snapshot, trace: Trace, observed: Json) -> Check:
        run = replace(Run.of(snapshot, trace), observed=copy.deepcopy(observed))
        check = self._check
        with self._code.reporting_errors(at=check):
            staged = run.case.model_copy(update={"expect": snapshot.expectation})
            found = check(self._load(observed), run, self._parse(staged).expect)
        return self._code.returned(found, Check, check)

    def intervene(self, trial: Trial, move: str) -> Moved | None:
        method = getattr(self._kind, move)
        with self._code.reporting_errors(at=method):
            world = self._load(self.observe(trial))
            if (summary := method(world)) is None:
                return None
            return Moved(self._code.returned(summary, str, method), self._save(world))

    def _perform(self, tool: Tool, trial: Trial, arguments: Model) -> Records | Changed:
        method = tool.handler
        with self._code.reporting_errors(Refusal, at=method):
            world = self._load(self.observe(trial))
            before = copy.deepcopy(_fields(world))
            found = to_jsonable_python(invoke(tool, arguments, world))
            values = found if isinstance(found, list) else [] if found is None else [found]
            reply = Records(records=[_record(value) for value in values])
            if tool.effect == "write":
                state = self._save(world)
                changes = changes_between(self.observe(trial), state.fields, by_id=False)
                return Changed(reply, state, changes=(*changes,) if trial.snapshot.faults else ())
            if _fields(world) != before:
                raise self._code.mistake(method, "changed the state, so it must be marked @write")
            return reply

    def _declare(self, name: str, method: Callable[..., Any]) -> Tool:
        with self._code.reporting_errors(at=method):
            return replace(declare(name, method), output=Records, records_field="records")

    def _parse(self, case: Case) -> Any:
        expect = {key: value for key, value in case.expect.items() if key != "conclusion"}
        return self._tables.model_validate({"setup": case.setup, "expect": expect})

    def _load(self, fields: Json) -> SimpleWorld:
        """Build the world from a deep copy, since a field typed as `Any` keeps what it is given."""
        return self._json.validate_json(canonical(fields))

    def _save(self, world: SimpleWorld) -> State:
        fields = self._json.dump_python(
            world, mode="json", by_alias=True, round_trip=True, warnings=False
        )
        self._load(fields)  # Validate now, so that a fault names the method that caused it.
        return State(fields=fields)


def _fields(world: SimpleWorld) -> Json:
    return {name: vars(world)[name] for name in type(world).__pydantic_fields__}


def _record(value: Any) -> Record:
    return Record(id=f"record-{sha256(canonical(value))[:12]}", value=value)
