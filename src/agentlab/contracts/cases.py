"""A case as its file spells it, and the snapshot of it from which one trial starts."""

from pydantic import Field

from agentlab.contracts.captures import Pins
from agentlab.contracts.models import Json, Model, Table


class Case(Table):
    """`setup` and `expect` belong to the case's world, which validates them."""

    id: str = Field(pattern=r"^[a-z0-9][a-z0-9-]{0,79}$")
    version: int = Field(ge=1, le=1_000_000, strict=True)
    title: str
    world: str
    task: str
    tools: tuple[str, ...]
    suites: tuple[str, ...] = ()
    controls: tuple[str, ...] = ()
    setup: Json = Field(default_factory=dict)
    expect: Json = Field(default_factory=dict)


class PinnedCapture(Model):
    id: str
    pins: Pins


class Snapshot(Model):
    """Saved with the run, so that it is judged by the case as it was. Agents see only `task`."""

    case: Case
    seed: int
    task: str
    state: Json
    expectation: Json
    capture: PinnedCapture | None = None
