"""What an errand's code is using at this moment, as the kernel tells it. It runs inside."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

_PROC = Path("/proc")
_FIGURE = re.compile(rb"^(\w+):?[ \t]+(\w+)", re.MULTILINE)
_HELD = (b"RssAnon", b"RssShmem", b"VmSwap")
_OWN_SHARE = (b"Pss_Anon", b"Pss_Shmem", b"SwapPss")
_V1, _V2 = Path("/sys/fs/cgroup/memory"), Path("/sys/fs/cgroup")
_CACHED = (b"active_file", b"inactive_file")

_Figures = dict[bytes, bytes]


def threads() -> dict[int, list[Path]]:
    """By process, without the warden."""
    found = {}
    for pid in sorted(int(each.name) for each in _PROC.iterdir() if each.name.isdigit())[1:]:
        with suppress(OSError):
            found[pid] = list((_PROC / f"{pid}/task").iterdir())
    return found


def holds_more_than(limit: int) -> bool:
    """Pages that forks share count once. That is slow to work out, so it is asked last."""
    return all(_memory(exactly) > limit for exactly in (False, True, True))


def kills_for_memory() -> int:
    """By the kernel, in a container's cgroup."""
    events = _figures(_V1 / "memory.oom_control") | _figures(_V2 / "memory.events")
    return int(events.get(b"oom_kill", 0))


def charged() -> int:
    """To a container's cgroup, less its cache. It includes memory that no process shows."""
    for usage in (_V1 / "memory.usage_in_bytes", _V2 / "memory.current"):
        with suppress(OSError):
            used, parts = int(usage.read_bytes()), _figures(usage.with_name("memory.stat"))
            return used - sum(int(parts.get(name, 0)) for name in _CACHED)
    return 0


def stored(folders: Iterable[str]) -> tuple[int, int]:
    """Bytes and files, with those that were deleted and are still open."""
    usage = [os.statvfs(folder) for folder in folders]
    size = sum((each.f_blocks - each.f_bfree) * each.f_frsize for each in usage)
    return size, sum(each.f_files - each.f_ffree for each in usage)


def _memory(exactly: bool) -> int:
    total, lent = 0, set()
    for pid, own in threads().items():
        # Any thread speaks for the process, but the first may have ended before the others.
        living = {each: found for each in own if b"VmSize" in (found := _figures(each / "status"))}
        for thread, status in list(living.items())[:1]:
            space = status[b"VmSize"], status.get(b"RssAnon")
            if any(each[b"State"] == b"D" for each in living.values()):
                lent.add((pid, space))
            # Between vfork and exec a child shows the memory of its parent, which waits for it.
            if (int(status[b"PPid"]), space) not in lent:
                total += _bytes_of(thread, status, exactly)
    return total


def _bytes_of(thread: Path, status: _Figures, exactly: bool) -> int:
    shares = _figures(thread / "smaps_rollup") if exactly else {}
    held = _sum(shares, _OWN_SHARE) if b"Pss_Anon" in shares else _sum(status, _HELD)
    return held + _sum(status, [b"VmPTE"])


def _sum(figures: _Figures, names: Sequence[bytes]) -> int:
    return 1024 * sum(int(figures.get(name, 0)) for name in names)


def _figures(path: Path) -> _Figures:
    try:
        return dict(_FIGURE.findall(path.read_bytes()))
    except OSError:
        return {}
