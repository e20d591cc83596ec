"""A case as its file spells it, and the snapshot of it from which one trial starts."""

import operator
from collections.abc import Iterable
from pathlib import Path

from pydantic import Field, ValidationError, field_validator

from agentlab.core.agents import CaseLimits
from agentlab.core.captures import Pins
from agentlab.core.faults import Fault, alternatives
from agentlab.core.models import Json, Model, Table, explain

ANY_RECORDING = "any-recording"
"""The ID of the case that is made on the spot for a capture that no case names."""

BLANK = "FILL IN"
"""The start of each value that a new case file leaves to its author."""


class Stage(Table):
    task: str
    expect: Json = Field(default_factory=dict)


class Case(Table):
    """`setup` and `expect` belong to the case's world, which validates them."""

    id: str = Field(pattern=r"^[a-z0-9][a-z0-9-]{0,79}$")
    version: int = Field(ge=1, le=1_000_000, strict=True)
    title: str
    world: str
    task: str
    tools: tuple[str, ...]
    suites: tuple[str, ...] = ()
    reference: str = "reference"
    controls: tuple[str, ...] = ()
    setup: Json = Field(default_factory=dict)
    expect: Json = Field(default_factory=dict)
    faults: tuple[Json, ...] = ()
    template: str | None = None
    sources: dict[str, str] = Field(default_factory=dict)
    """By name, the text of the files that its `setup` names. Loading the case fills it in."""
    # Left out when empty, so that a case without them keeps its hash.
    stages: tuple[Stage, ...] = Field(default=(), exclude_if=operator.not_)
    """Those that follow the first, which is the case's own `task` and `expect`."""
    limits: CaseLimits = Field(
        default_factory=CaseLimits, exclude_if=lambda limits: not any(dict(limits).values())
    )
    checks: tuple[str, ...] = Field(default=(), exclude_if=operator.not_)
    citations: bool = Field(default=False, strict=True, exclude_if=operator.not_)
    """Whether an answer must cite what the tools returned, in a world that does not ask itself."""
    idempotency_key: str | None = Field(default=None, exclude_if=operator.not_)
    """The argument that holds a write's idempotency key, if its name does not say so."""
    code: dict[str, str] = Field(default_factory=dict, exclude_if=operator.not_)
    """Likewise filled in: the text of the Python files that `world` and `checks` name."""
    folder: Path | None = Field(default=None, exclude=True)
    """Where it was just read from. It is never saved, so nothing stored holds a path."""
    read_from: tuple[str, ...] = Field(default=(), exclude=True)
    """Its own file, or its suite's and then its template's. Likewise never saved with it."""

    @property
    def answer_files(self) -> list[Path]:
        """The files that define it, and the Python of its world and checks."""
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
    """Saved with the run, so that it is judged by the case as it was. Agents see only `task`."""

    case: Case
    seed: int
    task: str
    state: Json
    expectation: Json
    capture: PinnedCapture | None = None
    faults: list[Fault] = Field(default_factory=list)
    text_reply: bool = Field(default=False, exclude_if=operator.not_)
    """Whether the agent replies in plain text, and is offered no `submit_answer`."""
    stage: int = Field(default=1, exclude_if=(1).__eq__)
    last_stage: int = Field(default=1, exclude_if=(1).__eq__)
    """An agent that the lab starts does every stage in one run. A person has a run for each."""
    follows: Link | None = Field(default=None, exclude_if=operator.not_)
    """The run whose verified state this one begins from."""
