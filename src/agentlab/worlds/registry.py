"""The worlds that a case may name."""

from agentlab.contracts.cases import Case, Snapshot
from agentlab.contracts.errors import BadInput
from agentlab.contracts.faults import draw_faults
from agentlab.contracts.settings import Settings
from agentlab.contracts.worlds import CalledOff, World
from agentlab.worlds.deployments.world import Deployments
from agentlab.worlds.live.world import Live
from agentlab.worlds.mcp.world import Mcp
from agentlab.worlds.recording.world import Recording

WORLDS: dict[str, World] = {
    world.name: world for world in (Deployments(), Recording(), Live(), Mcp())
}


def open_case(
    case: Case, seed: int, settings: Settings, called_off: CalledOff | None = None
) -> Snapshot:
    """The world's starting state and the planned faults, both as the seed gives them."""
    snapshot = world_named(case.world).open(case, seed, settings, called_off)
    return snapshot.model_copy(update={"faults": draw_faults(case.faults, case.id, seed)})


def world_named(name: str) -> World:
    if name not in WORLDS:
        raise BadInput(
            "unknown_world", f"There is no world {name!r}.", f"Use one of: {', '.join(WORLDS)}."
        )
    return WORLDS[name]
