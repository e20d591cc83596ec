"""Which sandbox this machine uses. With none, isolated code is refused and never run outside."""

import functools

from agentlab.contracts.errors import BadInput
from agentlab.contracts.settings import load_settings
from agentlab.sandbox.bubblewrap import Bubblewrap
from agentlab.sandbox.cells import Sandbox, Unusable
from agentlab.sandbox.docker import Docker

NO_SANDBOX = "no_sandbox"


def find_sandbox() -> Sandbox:
    settings = load_settings()
    return _first_usable(settings.sandbox, settings.sandbox_image)


@functools.cache
def _first_usable(chosen: str | None, image: str) -> Sandbox:
    """Only success is remembered, so a running workbench finds one that is installed later."""
    kinds: dict[str, Sandbox] = {"bubblewrap": Bubblewrap(), "docker": Docker(image)}
    reasons = [f"AGENTLAB_SANDBOX is {chosen}."] if chosen else []
    for sandbox in [kinds[chosen]] if chosen else kinds.values():
        try:
            sandbox.describe()
        except Unusable as error:
            reasons.append(str(error))
        else:
            return sandbox
    raise BadInput(
        NO_SANDBOX, "Isolated code needs a sandbox, and none works here.", " ".join(reasons)
    )
