"""Start root's sandbox in a user namespace that has a second user, for the code to run as.

Bubblewrap maps its caller alone. Code that is root, even with no capabilities, owns /proc and
the machine's devices, and the kernel does not limit its processes. This runs outside.

Since the code runs as nobody, the folders of the lab's Python must be readable by all.
"""

import ctypes
import os
import sys
from pathlib import Path

NOBODY = 65534

_CLONE_NEWUSER = 0x10000000


def is_needed() -> bool:
    """Say whether this is a root that can hand over to the user nobody.

    A root with no such user to give is itself an ordinary user, in some other namespace.
    """
    if os.geteuid():
        return False
    ranges = (
        map(int, line.split()) for line in Path("/proc/self/uid_map").read_text().splitlines()
    )
    return any(first <= NOBODY < first + count for first, _, count in ranges)


def main(command: list[str]) -> None:
    """Run a command in a new user namespace that maps root and nobody.

    Only a process that stays outside the namespace may write its maps.
    """
    waiting, ready = os.pipe()
    if not os.fork():
        os.close(ready)
        for kind in ("uid", "gid") if os.read(waiting, 1) else ():
            Path(f"/proc/{os.getppid()}/{kind}_map").write_text(f"0 0 1\n{NOBODY} {NOBODY} 1\n")
        os._exit(0)
    if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWUSER):
        sys.exit(f"No user namespace can be made: {os.strerror(ctypes.get_errno())}.")
    os.write(ready, b".")
    if os.wait()[1]:
        sys.exit("The user nobody cannot be mapped. Run the lab as an ordinary user.")
    os.execvp(command[0], command)


if __name__ == "__main__":
    main(sys.argv[1:])
