"""The limits on code that is run as an errand, and the room that a sandbox makes for it."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field

WORKSPACE = "/sandbox/work"
DATA = "/data"
SCRATCH = ("/tmp", "/dev/shm")
TO_HAND_OVER = ("CHOWN", "SETGID", "SETUID")
"""The capabilities with which a warden that is root starts the code as another user."""

_MIB = 1024 * 1024
_FOR_THE_WARDEN = 128 * _MIB


@dataclass(frozen=True)
class Bounds:
    seconds: float
    """Counted from the script's start, so a slow sandbox takes none of it."""
    memory_bytes: int
    """Of all its processes together."""
    processes: int
    """At once, threads included."""
    disk_bytes: int
    """Of the workspace and the scratch folders together, in whole blocks."""
    output_bytes: int
    """Of each of stdout and stderr."""
    files: int = 1000
    """Of the workspace and the scratch folders together, folders and links included."""

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not 0 < value < math.inf:
                raise ValueError(f"{name} must be above zero and finite")


@dataclass(frozen=True)
class Room:
    """The kernel's ceilings lie above the bounds, so that the warden sees which one is passed."""

    bounds: Bounds
    workspace: Mapping[str, bytes] = field(repr=False)
    read_only: Mapping[str, bytes] = field(repr=False)

    @property
    def folders(self) -> dict[str, int]:
        """All that can be written, with the most bytes that each holds."""
        return dict.fromkeys((*SCRATCH, WORKSPACE), 2 * self.bounds.disk_bytes + _MIB)

    @property
    def most_processes(self) -> int:
        return 2 * self.bounds.processes + 16

    @property
    def most_memory(self) -> int:
        """Files are in memory too, and twice more while the warden receives them."""
        files = sum(self.folders.values()) + 3 * sum(map(len, self.read_only.values()))
        return self.bounds.memory_bytes + files + _FOR_THE_WARDEN
