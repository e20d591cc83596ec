"""What must hold of a case, written out or generated, beyond the shape of its keys."""

from collections import Counter

from pydantic import ValidationError

from agentlab.contracts.canonical import canonical
from agentlab.contracts.cases import Case
from agentlab.contracts.models import explain
from agentlab.contracts.worlds import World
from agentlab.worlds.own.code import file_of
from agentlab.worlds.registry import WORLDS, checks_of, world_of


def problem_with(case: Case) -> str | None:
    if not case.task.strip():
        return "`task` is empty"
    if len(set(case.tools)) < len(case.tools):
        return "`tools` lists a tool twice"
    if len(set(case.checks)) < len(case.checks):
        return "`checks` lists a check twice"
    if not (file_of(case.world) or case.world in WORLDS):
        return f"`world` must be one of {', '.join(WORLDS)}, or FILE.py:CLASS beside the case"
    if case.sources:
        return "`sources` is not a known key"
    world = world_of(case)
    checks_of(case)
    known = world.tool_names or case.tools
    if unknown := [tool for tool in case.tools if tool not in known]:
        return f"`tools` lists {unknown[0]!r}, but that world has {', '.join(known)}"
    where = ""
    try:
        world.validate(case)
        for number, stage in enumerate(case.stages, start=2):
            where = f"in stage {number}, "
            if not (world.takes_stages and stage.task.strip()):
                raise ValueError("`task` is empty" if world.takes_stages else "that world has none")
            world.validate(case.model_copy(update=dict(stage)))
    except ValidationError as error:
        return where + explain(error)
    except ValueError as error:
        return where + str(error)
    return (
        _problem_with_values(case)
        or _problem_with_faults(case, world)
        or _problem_with_suites(case)
    )


def _problem_with_values(case: Case) -> str | None:
    try:
        canonical([case.setup, case.expect, case.stages])
    except (TypeError, ValueError):
        return "`setup` and `expect` are saved as JSON, so put a date, `inf` or `nan` in quotes"
    return None


def _problem_with_faults(case: Case, world: World) -> str | None:
    for fault in case.possible_faults:
        if fault.tool not in case.tools:
            return f"a fault aims at {fault.tool!r}, but `tools` lists {', '.join(case.tools)}"
        if fault.move is not None and fault.move not in world.moves:
            moves = ", ".join(world.moves) or "none"
            return f"a fault's `move` is {fault.move!r}, but that world has {moves}"
    return None


def _problem_with_suites(case: Case) -> str | None:
    names = [name.split("/") for name in dict.fromkeys(case.suites)]
    if any(len(parts) > 2 or not all(parts) for parts in names):
        return "each of `suites` must be SUITE or SUITE/SPLIT"
    splits = Counter(parts[0] for parts in names if len(parts) == 2)
    if shared := [suite for suite, count in splits.items() if count > 1]:
        return f"{case.id} is in two splits of {shared[0]}, which must share no case"
    return None
