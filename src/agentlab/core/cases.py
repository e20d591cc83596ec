"""A case as it is written in its file, and the snapshot of it from which one trial starts."""

import operator
from collections.abc import Iterable
from pathlib import Path

from pydantic import Field, ValidationError, field_validator, model_validator

from agentlab.core.agents import AgentDefinition, CaseLimits, Extract
from agentlab.core.captures import Pins
from agentlab.core.faults import Fault, alternatives
from agentlab.core.models import Json, Model, Table, explain
from agentlab.core.probes import Probe

ANY_RECORDING = "any-recording"
"""The ID of the case that is made on the spot for a capture that no case names."""

BLANK = "FILL IN"
"""The start of each value that a new case file leaves to its author."""

MAX_ROW_ID = 120


class Stage(Table):
    task: str
    expect: Json = Field(default_factory=dict)


class SimulatedUser(Extract):
    """A model that plays the user of a conversation. The case's `task` is its goal."""

    max_turns: int = Field(default=6, ge=1, le=50, strict=True)

    @property
    def definition(self) -> AgentDefinition:
        return AgentDefinition(name="user", **{k: v for k, v in self if k != "max_turns"})


class Case(Table):
    """One task for an agent. `setup` and `expect` belong to its world, which validates them."""

    id: str = Field(pattern=rf"^[a-z0-9][a-z0-9-]{{0,79}}(/.{{1,{MAX_ROW_ID}}})?$")
    """Its file's name, and after a slash its row's ID if the file has `tasks`."""
    version: int = Field(ge=1, le=1_000_000, strict=True)
    title: str
    world: str
    task: str
    tools: tuple[str, ...] = ()
    suites: tuple[str, ...] = ()
    reference: str = "reference"
    controls: tuple[str, ...] = ()
    setup: Json = Field(default_factory=dict)
    expect: Json = Field(default_factory=dict)
    faults: tuple[Json, ...] = ()
    template: str | None = None
    sources: dict[str, str] = Field(default_factory=dict)
    """The text of the files that `setup` names, by name. Loading the case fills it in."""
    # Left out when empty, so that a case without them keeps its hash.
    stages: tuple[Stage, ...] = Field(default=(), exclude_if=operator.not_)
    """The stages after the first, which is the case's own `task` and `expect`."""
    turns: tuple[str, ...] = Field(default=(), max_length=200, exclude_if=operator.not_)
    """The user's messages in a conversation. The first is also its `task`."""
    user: SimulatedUser | None = Field(default=None, exclude_if=operator.not_)
    limits: CaseLimits = Field(
        default_factory=CaseLimits, exclude_if=lambda limits: not any(dict(limits).values())
    )
    checks: tuple[str, ...] = Field(default=(), exclude_if=operator.not_)
    citations: bool = Field(default=False, strict=True, exclude_if=operator.not_)
    """Whether an answer must cite what the tools returned, in a world that does not require it."""
    idempotency_key: str | None = Field(default=None, exclude_if=operator.not_)
    """The argument that holds a write's idempotency key, if its name does not say so."""
    tasks: str | None = Field(default=None, min_length=1, exclude=True)
    """The file with a row for each case. It is never saved, so renaming it changes no case."""
    row: Json = Field(default_factory=dict, exclude_if=operator.not_)
    """The fields of its row in a file of `tasks`, or of the row that it was pinned from."""
    code: dict[str, str] = Field(default_factory=dict, exclude_if=operator.not_)
    """The text of the Python files that `world` and `checks` name. Loading fills it in."""
    folder: Path | None = Field(default=None, exclude=True)
    """The folder that it was read from. It is never saved, so nothing stored holds a path."""
    read_from: tuple[str, ...] = Field(default=(), exclude=True)
    """The paths of its own file and its tasks, or its suite's and template's. None is saved."""

    @model_validator(mode="before")
    @classmethod
    def _default_task(cls, keys: object) -> object:
        if not isinstance(keys, dict):
            return keys
        if isinstance(turns := keys.get("turns"), list | tuple) and turns:
            return {"task": turns[0], **keys}
        return {"task": "{task}", **keys} if "tasks" in keys else keys

    @property
    def is_a_conversation(self) -> bool:
        return bool(self.turns[1:] or self.user or any(f.user_says for f in self.possible_faults))

    @property
    def file_id(self) -> str:
        """The ID that its file gives it, which the rows of one file of tasks share."""
        return self.id.partition("/")[0]

    @property
    def is_row(self) -> bool:
        return "/" in self.id

    @property
    def answer_files(self) -> list[Path]:
        """The files that define the case, and the Python of its world and checks."""
        return [*map(Path, self.read_from), *self._beside(self.code)]

    @property
    def used_files(self) -> list[Path]:
        return [*self.answer_files, *self._beside(self.sources)]

    def _beside(self, names: Iterable[str]) -> list[Path]:
        return [Path(own).parent / name for own in self.read_from[:1] for name in names]

    @field_validator("faults")
    @classmethod
    def _can_be_drawn(cls, plans: tuple[Json, ...]) -> tuple[Json, ...]:
        for number, plan in enumerate(plans, start=1):
            try:
                alternatives(plan)
            except ValidationError as error:
                raise ValueError(f"in fault {number}, {explain(error)}") from None
        return plans

    @property
    def possible_faults(self) -> list[Fault]:
        return [fault for plan in self.faults for fault in alternatives(plan)]

    @property
    def fault_classes(self) -> list[str]:
        return sorted({fault.kind for fault in self.possible_faults})


class PinnedCapture(Model):
    id: str
    pins: Pins


class Link(Model):
    run_id: str
    fingerprint: str | None


class Snapshot(Model):
    """A case as one run began it, saved with that run. Agents see only `task`."""

    case: Case
    seed: int
    task: str
    state: Json
    expectation: Json
    capture: PinnedCapture | None = None
    faults: list[Fault] = Field(default_factory=list)
    text_reply: bool = Field(default=False, exclude_if=operator.not_)
    """Whether the agent replies in plain text, and is offered no `submit_answer`."""
    clean: bool = Field(default=False, exclude_if=operator.not_)
    """Whether it runs without the case's faults, for faulted runs to be compared with."""
    probe: Probe | None = Field(default=None, exclude_if=operator.not_)
    stage: int = Field(default=1, exclude_if=(1).__eq__)
    last_stage: int = Field(default=1, exclude_if=(1).__eq__)
    """The stage after which this run ends. A person has a run for each stage, and an agent one."""
    follows: Link | None = Field(default=None, exclude_if=operator.not_)
    """The run whose verified state this one begins from."""
