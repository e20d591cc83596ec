"""Use a world's optional abilities, with a neutral result where it lacks one."""

from collections.abc import Sequence

from agentlab.checks.evidence import Diagnosis
from agentlab.core.agents import AgentDefinition
from agentlab.core.answers import Answer
from agentlab.core.cases import Case, Snapshot
from agentlab.core.models import Json
from agentlab.core.results import Check, not_evaluated
from agentlab.core.trace import Trace
from agentlab.core.worlds import (
    DrivesApps,
    HasMoves,
    HasReference,
    Moved,
    ReadsClaims,
    RunsCode,
    Settles,
    SharedServer,
    ShowsState,
    Trial,
    UsesServer,
    Verifiable,
)
from agentlab.worlds.answers import answer_form
from agentlab.worlds.registry import world_of


def answer_shape(snapshot: Snapshot) -> type[Answer] | None:
    """Return the input of the run's `submit_answer`, or None if the agent replies in text."""
    form = answer_form(world_of(snapshot.case), snapshot)
    return form.shape if isinstance(form, Diagnosis) else None


def claim_reader(case: Case) -> AgentDefinition | None:
    world = world_of(case)
    return world.claim_reader(case) if isinstance(world, ReadsClaims) else None


def can_verify(snapshot: Snapshot) -> bool:
    world = world_of(snapshot.case)
    return world.can_verify(snapshot) if isinstance(world, Verifiable) else snapshot.text_reply


def verify(snapshot: Snapshot, trace: Trace, observed: Json) -> Check:
    """Judge a state with no answer. A world that takes plain replies is given an empty one."""
    world = world_of(snapshot.case)
    if isinstance(world, Verifiable):
        return world.verify(snapshot, trace, observed)
    if snapshot.text_reply:
        return world.check(snapshot, trace, observed)
    return not_evaluated("This world is judged only by an answer.")


def contents(case: Case, state: Json) -> Json | None:
    world = world_of(case)
    return world.contents(state) if isinstance(world, ShowsState) else None


def intervene(trial: Trial, move: str) -> Moved | None:
    world = world_of(trial.snapshot.case)
    return world.intervene(trial, move) if isinstance(world, HasMoves) else None


def settle(snapshot: Snapshot) -> None:
    if isinstance(world := world_of(snapshot.case), Settles):
        world.settle(snapshot)


def shared_server(case: Case) -> SharedServer | None:
    world = world_of(case)
    return world.shared_server(case) if isinstance(world, UsesServer) else None


def passed_variables(case: Case) -> Sequence[str]:
    world = world_of(case)
    return world.passed_variables(case) if isinstance(world, UsesServer) else ()


def runs_code(case: Case) -> bool:
    world = world_of(case)
    return isinstance(world, RunsCode) and world.runs_code(case)


def is_solvable(case: Case) -> bool:
    """Return whether the bundled rule-based agents can answer the case."""
    world = world_of(case)
    return isinstance(world, HasReference) and world.is_solvable(case)


def drives_apps(case: Case) -> bool:
    world = world_of(case)
    return isinstance(world, DrivesApps) and world.drives_apps
