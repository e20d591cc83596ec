"""Which of the lab's files a sandbox must not show, even where they lie in what it mounts."""

import sys
from pathlib import Path

from agentlab.contracts.settings import PACKAGE, bundled, load_settings
from agentlab.sandbox.installed import needs_of


def private_files() -> list[Path]:
    """The lab's home and secrets, wherever its settings put them."""
    settings = load_settings()
    return [settings.home, Path(".env"), *filter(None, [settings.signing_key_file])]


def all_of_the_lab() -> list[Path]:
    """With its code, its cases, its README and its checkout, but for the Python that runs it."""
    needed = [path.resolve() for path in needs_of(Path(sys.executable))]
    shipped = bundled("scenarios").parent.iterdir()
    return [
        *private_files(),
        PACKAGE,
        Path("scenarios"),
        *(path for path in shipped if not any(each.is_relative_to(path) for each in needed)),
        *(path for folder in sys.path for path in Path(folder).glob("agentlab-*-info/METADATA")),
    ]
