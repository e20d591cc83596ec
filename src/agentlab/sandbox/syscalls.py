"""The system calls that an errand's code is refused, as a seccomp filter. It runs inside."""

import ctypes
import errno
import os
import socket
import struct

_MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
"""Each one's column in the tables, and its AUDIT_ARCH."""

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000
_REFUSE, _ABSENT = _FAIL | errno.EPERM, _FAIL | errno.ENOSYS
_X32, _CLONE_NEWUSER, _WARDEN = 0x40000000, 0x10000000, 1
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _FILTER = 22, 38, 2

_ALWAYS = {
    # Memory that belongs to no process and no folder, where no gauge would see it.
    "memfd_create": (319, 279),
    "memfd_secret": (447, 447),
    "shmget": (29, 194),
    "semget": (64, 190),
    "msgget": (68, 186),
    # The keyring of the lab's session.
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    # One can name the warden by its user, and the other can make it a tracer.
    "setpriority": (141, 140),
    "ptrace": (101, 117),
    # Their arguments are out of a filter's sight. The C library falls back to `clone`.
    "io_uring_setup": (425, 425),
    "clone3": (435, 435),
}
# In a user namespace of its own, code could mount a folder that has no bound.
_ON_NEW_USERS = (_IF_ANY_BIT, _CLONE_NEWUSER, _REFUSE, _ALLOW)
# The kernel lets a process starve or limit any other of its user, even an undumpable one.
_ON_THE_WARDEN = (_IF_EQUAL, _WARDEN, _REFUSE, _ALLOW)
_BY_FIRST_ARGUMENT = {
    "clone": ((56, 220), _ON_NEW_USERS),
    "unshare": ((272, 97), _ON_NEW_USERS),
    "prlimit64": ((302, 261), _ON_THE_WARDEN),
    "sched_setaffinity": ((203, 122), _ON_THE_WARDEN),
    "sched_setattr": ((314, 274), _ON_THE_WARDEN),
    "sched_setscheduler": ((144, 119), _ON_THE_WARDEN),
    # Some families, such as vsock, lead out of a network namespace.
    "socket": ((41, 198), (_IF_EQUAL, socket.AF_UNIX, _ALLOW, _REFUSE)),
}


def restrict() -> None:
    """For this process and all that it starts, for good."""
    steps = _steps(os.uname().machine)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    prctl = ctypes.CDLL(None, use_errno=True).prctl
    if prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) or prctl(_PR_SET_SECCOMP, _FILTER, program, 0, 0):
        raise OSError(f"seccomp is not available: {os.strerror(ctypes.get_errno())}")


def _steps(machine: str) -> list[tuple[int, int, int, int]]:
    """Each is an operation, how many steps to skip if it holds and if not, and its operand."""
    if machine not in _MACHINES:
        raise OSError(f"code can be bounded on {' and '.join(_MACHINES)}, but not on {machine}")
    column, architecture = _MACHINES[machine]
    absent = (_RETURN, 0, 0, _ABSENT)
    steps = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, architecture), absent]
    steps += [(_LOAD, 0, 0, _NUMBER), (_IF_AT_LEAST, 0, 1, _X32), absent]
    for numbers in _ALWAYS.values():
        steps += [(_IF_EQUAL, 0, 1, numbers[column]), absent]
    for numbers, (test, operand, then, otherwise) in _BY_FIRST_ARGUMENT.values():
        steps += [(_IF_EQUAL, 0, 4, numbers[column]), (_LOAD, 0, 0, _FIRST_ARGUMENT)]
        steps += [(test, 0, 1, operand), (_RETURN, 0, 0, then), (_RETURN, 0, 0, otherwise)]
    return [*steps, (_RETURN, 0, 0, _ALLOW)]
