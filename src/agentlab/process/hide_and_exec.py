"""Hide some paths in a mount namespace of this process's own, then become a command.

It runs as a script, on the standard library alone. The command keeps this process's ID, so its
signals and exit status are as if it had been started directly, which bubblewrap cannot offer.

    hide_and_exec.py FD PATH... -- COMMAND...

If it fails, it writes "hide ERRNO" or "exec ERRNO" to the descriptor FD.
"""

import ctypes
import errno
import os
import signal
import sys

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_RDONLY, _MS_BIND, _MS_REC, _MS_SLAVE = 0x1, 0x1000, 0x4000, 0x80000
_PR_CAPBSET_DROP = 24
_UNUSED_ID = 65533
# With any of these, root could read past a mount: DAC_READ_SEARCH, SYS_PTRACE and SYS_ADMIN.
_REVEALING_CAPABILITIES = (2, 19, 21)


def _call(function: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise OSError(ctypes.get_errno(), function)


def _hide_all(paths: list[str]) -> None:
    try:
        _call("unshare", _CLONE_NEWNS)
    except PermissionError:
        user, group = os.geteuid(), os.getegid()
        _call("unshare", _CLONE_NEWUSER | _CLONE_NEWNS)
        _write_maps(
            "self", setgroups="deny", uid_map=f"{user} {user} 1", gid_map=f"{group} {group} 1"
        )
        _cover(paths, b"mode=0400")
    else:
        _cover(paths, b"mode=0444,uid=%d" % _UNUSED_ID)
        _give_up_rights_over_the_unused_id()


def _cover(paths: list[str], access: bytes) -> None:
    """Cover each folder with one that can be listed and not entered, and each file with /dev/null.

    In a folder that was merely empty, git would take the files for deleted, and commit that.
    """
    _call("mount", None, b"/", None, ctypes.c_ulong(_MS_REC | _MS_SLAVE), None)
    for path in map(os.fsencode, paths):
        if os.path.isdir(path):  # noqa: PTH112
            _call("mount", b"tmpfs", path, b"tmpfs", ctypes.c_ulong(_MS_RDONLY), access)
        elif os.path.exists(path):  # noqa: PTH110
            _call("mount", os.devnull.encode(), path, None, ctypes.c_ulong(_MS_BIND), None)


def _give_up_rights_over_the_unused_id() -> None:
    """Move root into a user namespace that has every usual ID but the owner of the covers."""
    entered, tell = os.pipe()
    if not (helper := os.fork()):  # Only a process outside the namespace may map many IDs.
        try:
            os.close(tell)
            os.read(entered, 1)
            ids = f"0 0 {_UNUSED_ID}\n{_UNUSED_ID + 1} {_UNUSED_ID + 1} 1"
            _write_maps(str(os.getppid()), uid_map=ids, gid_map=ids)
            os._exit(0)
        finally:
            os._exit(1)
    _call("unshare", _CLONE_NEWUSER)
    os.close(tell)
    if os.waitpid(helper, 0)[1]:
        raise PermissionError(errno.EPERM, "uid_map")


def _write_maps(process: str, **maps: str) -> None:
    for name, text in maps.items():
        with open(f"/proc/{process}/{name}", "w") as file:  # noqa: PTH123 - pathlib is slow to load
            file.write(text)


def _become(command: list[str], variables: dict[bytes, bytes]) -> None:
    """Execute the command, undoing what Python changed: two signals, and perhaps LC_CTYPE."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execvpe(command[0], command, variables)


def main(report: int, words: list[str]) -> None:
    os.set_inheritable(report, False)
    end, step = words.index("--"), "hide"
    try:
        with open("/proc/self/environ", "rb") as file:  # noqa: PTH123
            given = [each.partition(b"=") for each in file.read().split(b"\0") if each]
        _hide_all(words[:end])
        for capability in _REVEALING_CAPABILITIES:
            _call("prctl", _PR_CAPBSET_DROP, *map(ctypes.c_ulong, (capability, 0, 0, 0)))
        step = "exec"
        _become(words[end + 1 :], {name: value for name, _, value in given})
    except OSError as error:
        os.write(report, f"{step} {error.errno}".encode())
        sys.exit(1)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
