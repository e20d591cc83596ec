"""The worlds that a case may name."""

from agentlab.contracts.errors import BadInput
from agentlab.contracts.worlds import World
from agentlab.worlds.deployments.world import Deployments
from agentlab.worlds.recording.world import Recording

WORLDS: dict[str, World] = {world.name: world for world in (Deployments(), Recording())}


def world_named(name: str) -> World:
    if name not in WORLDS:
        raise BadInput(
            "unknown_world", f"There is no world {name!r}.", f"Use one of: {', '.join(WORLDS)}."
        )
    return WORLDS[name]
