"""Load the worlds and extra checks that a case may name, each when it is first used.

`world_of` and `checks_of` run the Python that is stored with a case. Give them only a case that was
read from disk or admitted here, and never one out of a saved run, which may be a stranger's.
"""

import functools
import logging
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from agentlab.checks.extra import ExtraCheck, Run
from agentlab.core.cases import Case, Snapshot
from agentlab.core.errors import BadInput, HarnessFault, LabError
from agentlab.core.faults import draw_faults
from agentlab.core.models import Json
from agentlab.core.results import Check
from agentlab.core.settings import Settings
from agentlab.core.stages import at_stage
from agentlab.core.worlds import CalledOff, Trial, World
from agentlab.faults import problem_with
from agentlab.worlds.answers import shape_of_answer
from agentlab.worlds.own.code import Code, CodeFault, file_of, from_case, from_package, installed

log = logging.getLogger(__name__)

WORLD_GROUP, CHECK_GROUP = "agentlab.worlds", "agentlab.checks"

# These are not declared as entry points, since a checkout's metadata may be stale.
_BUNDLED = {
    "deployments": "agentlab.worlds.deployments.world:Deployments",
    "recording": "agentlab.worlds.recording.world:Recording",
    "live": "agentlab.worlds.live.world:Live",
    "platform": "agentlab.worlds.platform.world:Platform",
    "postmortem": "agentlab.worlds.postmortem.world:Postmortem",
    "flows": "agentlab.worlds.flows.world:Flows",
    "analyst": "agentlab.worlds.analyst.world:Analyst",
    "workspace": "agentlab.worlds.workspace.world:Workspace",
    "app": "agentlab.worlds.app.world:App",
    "mcp": "agentlab.worlds.mcp.world:Mcp",
}
_BUNDLED_CHECKS = {"duplicate_effect": "agentlab.worlds.own.duplicates:duplicate_effect"}


class _Installed(Mapping[str, World]):
    """The bundled and installed worlds. A bundled name wins, and finding it reads no metadata."""

    def __getitem__(self, name: str) -> World:
        return _installed_world(name)

    def __contains__(self, name: object) -> bool:
        return name in _BUNDLED or name in installed(WORLD_GROUP)

    def __iter__(self) -> Iterator[str]:
        return iter(_BUNDLED | installed(WORLD_GROUP))

    def __len__(self) -> int:
        return sum(1 for _ in self)


WORLDS: Mapping[str, World] = _Installed()


def open_case(
    case: Case, seed: int, settings: Settings, called_off: CalledOff | None = None
) -> Snapshot:
    """Open a case in its world, and draw the faults that the seed gives."""
    world = world_of(case)
    snapshot = world.open(case, seed, settings, called_off)
    try:
        text_reply = shape_of_answer(world, snapshot) is None
        with suppress(CodeFault):  # The run meets it again, and records it.
            _check_faults(world, Trial("", snapshot, snapshot.state, settings))
    except LabError:
        world.close(snapshot)
        raise
    snapshot = snapshot.model_copy(update={"text_reply": text_reply})
    if case.stages:
        snapshot = at_stage(snapshot, 1, snapshot.state, through=len(case.stages) + 1)
    return snapshot.model_copy(update={"faults": draw_faults(case.faults, case.id, seed)})


def _check_faults(world: World, trial: Trial) -> None:
    """Refuse a fault that its tool cannot carry. Only an open world knows what its tools do."""
    case = trial.snapshot.case
    tools = {tool.case_name: tool for tool in world.tools(trial)} if case.faults else {}
    for fault in case.possible_faults:
        if fault.tool in tools and (problem := problem_with(fault, tools[fault.tool])):
            raise BadInput("invalid_fault", f"In case {case.id}, {problem}.")


def observe(trial: Trial) -> Json:
    try:
        return world_of(trial.snapshot.case).observe(trial)
    except LabError:
        raise
    except Exception as error:
        log.exception("Observing trial %s crashed", trial.id)
        raise HarnessFault("world_crashed", "The lab could not observe the world.") from error


def world_named(name: str) -> World:
    """Return a bundled or installed world. It runs nothing that came with a case."""
    try:
        return WORLDS[name]
    except KeyError:
        raise BadInput(
            "unknown_world", f"There is no world {name!r}.", f"Use one of: {', '.join(WORLDS)}."
        ) from None


def world_of(case: Case) -> World:
    if file_of(case.world) in case.code:
        return _as_world(*from_case(case.world, case.code))
    return world_named(case.world)


def checks_of(case: Case) -> dict[str, ExtraCheck]:
    return {name: _as_check(*_find_check(name, case)) for name in case.checks}


def _find_check(name: str, case: Case) -> tuple[Code, Any]:
    if file_of(name) in case.code:
        return from_case(name, case.code)
    if target := _BUNDLED_CHECKS.get(name) or installed(CHECK_GROUP).get(name):
        return from_package(name, target)
    raise CodeFault(f"The check {name!r} is not installed, nor written as FILE.py:FUNCTION")


@functools.cache
def _installed_world(name: str) -> World:
    return _as_world(*from_package(name, _BUNDLED.get(name) or installed(WORLD_GROUP)[name]))


def _as_world(code: Code, found: Any) -> World:
    if not isinstance(found, type):
        raise CodeFault(f"{code.name} must be a class that extends SimpleWorld or World")
    return _instance(code, found)


@functools.cache
def _instance(code: Code, kind: type) -> World:
    if code.name in _BUNDLED:
        ours: World = kind()
        return ours

    from agentlab.worlds.own.guarded import Guarded, with_defaults
    from agentlab.worlds.own.simple import SimpleWorld, SimpleWorldAdapter

    if not issubclass(kind, SimpleWorld | World):
        raise CodeFault(f"{code.name} must extend SimpleWorld or World")
    with code.reporting_errors():
        world = (
            SimpleWorldAdapter(code, kind)
            if issubclass(kind, SimpleWorld)
            else with_defaults(kind)()
        )
        return Guarded(code, world)


def _as_check(code: Code, found: Any) -> ExtraCheck:
    if not isinstance(found, ExtraCheck):
        raise code.mistake(found, "must be a function marked @check(version=1)")

    def guarded(run: Run) -> Check:
        with code.reporting_errors(at=found.function):
            return code.returned(found(run), Check, found.function)

    return ExtraCheck(guarded, found.version)
