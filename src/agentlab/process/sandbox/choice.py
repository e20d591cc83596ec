"""Choose this machine's sandbox, and the lab's files that it must hide."""

import functools
import sys
from pathlib import Path

from agentlab.core.errors import BadInput
from agentlab.core.settings import PACKAGE, bundled, load_settings
from agentlab.process.installed import needs_of
from agentlab.process.sandbox.bubblewrap import Bubblewrap
from agentlab.process.sandbox.docker import Docker
from agentlab.process.sandbox.spec import Sandbox, SandboxUnavailable

NO_SANDBOX = "no_sandbox"


def find_sandbox() -> Sandbox:
    settings = load_settings()
    return _first_usable(settings.sandbox, settings.sandbox_image)


@functools.cache
def _first_usable(chosen: str | None, image: str) -> Sandbox:
    """Return the first sandbox that works here.

    Only success is remembered, so a running workbench finds one that is installed later.
    """
    kinds: dict[str, Sandbox] = {"bubblewrap": Bubblewrap(), "docker": Docker(image)}
    reasons = [f"AGENTLAB_SANDBOX is {chosen}."] if chosen else []
    for sandbox in [kinds[chosen]] if chosen else kinds.values():
        try:
            sandbox.describe()
        except SandboxUnavailable as error:
            reasons.append(str(error))
        else:
            return sandbox
    raise BadInput(
        NO_SANDBOX, "Isolated code needs a sandbox, and none works here.", " ".join(reasons)
    )


def private_files() -> list[Path]:
    """List the lab's home and secrets, wherever its settings put them."""
    settings = load_settings()
    return [settings.home, Path(".env"), *filter(None, [settings.signing_key_file])]


def all_lab_files() -> list[Path]:
    """List the lab's private files, code, cases and checkout, but not its Python."""
    needed = [path.resolve() for path in needs_of(Path(sys.executable))]
    shipped = bundled("scenarios").parent.iterdir()
    return [
        *private_files(),
        PACKAGE,
        Path("scenarios"),
        *(path for path in shipped if not any(each.is_relative_to(path) for each in needed)),
        *(path for folder in sys.path for path in Path(folder).glob("agentlab-*-info/METADATA")),
    ]
