"""Hide some paths in a mount namespace of this process's own, then become a command.

It runs as a script, on the standard library alone. The command keeps this process's ID, so its
signals and exit status are as if it had been started directly, which bubblewrap cannot offer.

    hide_and_exec.py FD PATH... -- COMMAND...

If it fails, it writes "hide ERRNO" or "exec ERRNO" to the descriptor FD.
"""

import ctypes
import os
import signal
import sys

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_BIND, _MS_REC, _MS_SLAVE = 0x1000, 0x4000, 0x80000
_PR_CAPBSET_DROP = 24
# With any of these, root could read past a mount: DAC_READ_SEARCH, SYS_PTRACE and SYS_ADMIN.
_REVEALING_CAPABILITIES = (2, 19, 21)


def _call(function: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise OSError(ctypes.get_errno(), function)


def _enter_namespace() -> None:
    """Root needs no user namespace, in which it would lose its rights over other users' files."""
    try:
        _call("unshare", _CLONE_NEWNS)
    except PermissionError:
        user, group = os.geteuid(), os.getegid()
        _call("unshare", _CLONE_NEWUSER | _CLONE_NEWNS)
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "w") as file:  # noqa: PTH123 - pathlib is slow to load
                file.write(text)
    _call("mount", None, b"/", None, ctypes.c_ulong(_MS_REC | _MS_SLAVE), None)


def _hide(path: bytes) -> None:
    """A folder becomes an empty one that nobody else sees, and a file becomes /dev/null."""
    if os.path.isdir(path):  # noqa: PTH112
        _call("mount", b"tmpfs", path, b"tmpfs", ctypes.c_ulong(0), b"size=1m")
    elif os.path.exists(path):  # noqa: PTH110
        _call("mount", os.devnull.encode(), path, None, ctypes.c_ulong(_MS_BIND), None)


def _become(command: list[str], variables: dict[bytes, bytes]) -> None:
    """Undoes what Python changed as it started: two signals, and perhaps LC_CTYPE."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execvpe(command[0], command, variables)


def main(report: int, words: list[str]) -> None:
    os.set_inheritable(report, False)
    end, step = words.index("--"), "hide"
    try:
        with open("/proc/self/environ", "rb") as file:  # noqa: PTH123
            given = [each.partition(b"=") for each in file.read().split(b"\0") if each]
        _enter_namespace()
        for path in words[:end]:
            _hide(os.fsencode(path))
        for capability in _REVEALING_CAPABILITIES:
            _call("prctl", _PR_CAPBSET_DROP, *map(ctypes.c_ulong, (capability, 0, 0, 0)))
        step = "exec"
        _become(words[end + 1 :], {name: value for name, _, value in given})
    except OSError as error:
        os.write(report, f"{step} {error.errno}".encode())
        sys.exit(1)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
