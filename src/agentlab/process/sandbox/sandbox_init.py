"""The first process of a sandbox: it writes the files, runs the program and relays its calls.

Its input and output are the channel, the sandbox's only way out. When the channel closes, however
that happens, it exits and the kernel ends all else inside. It is sent as text to whichever
Python the sandbox has, so it uses the standard library alone.
"""

import ctypes
import json
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import BufferedIOBase
from itertools import count
from pathlib import Path
from queue import SimpleQueue
from typing import Any

HEADER = struct.Struct("!BII")
"""A frame's kind, its number and the size of its data."""
FILE, RUN, STARTED, UNSTARTABLE, PRINTED, OPENED, SENT, EXITED, RETURNED = range(9)
"""SENT with no data ends one direction of the connection that has its number."""
CHUNK = 64 * 1024
GRACE_SECONDS = 2

_PR_SET_DUMPABLE = 4
_sending = threading.Lock()
_inboxes: dict[int, SimpleQueue[bytes]] = {}


def frame(kind: int, number: int = 0, data: bytes = b"") -> bytes:
    return HEADER.pack(kind, number, len(data)) + data


def main() -> None:
    _run(*receive())


def receive() -> tuple[dict[str, Any], Iterator[tuple[int, int, bytes]]]:
    """Write the files that the lab sends, and return its run request and the frames after it."""
    _keep_out_of_reach()
    frames = _frames()
    for kind, size_of_name, data in frames:
        if kind == RUN:
            return json.loads(data), frames
        path = Path(os.fsdecode(data[:size_of_name]))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data[size_of_name:])
        path.chmod(0o755)
    sys.exit()


def set_dumpable(dumpable: bool) -> bool:
    return not ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, int(dumpable), 0, 0, 0)


def _keep_out_of_reach() -> None:
    """Protect this process from the program.

    Nothing inside can trace an undumpable process, or send process 1 an unhandled signal.
    """
    if os.getpid() != 1 or not set_dumpable(False):
        sys.exit("The sandbox's first process needs a PID namespace of its own.")
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def _run(request: dict[str, Any], frames: Iterator[tuple[int, int, bytes]]) -> None:
    listener = socket.create_server(("127.0.0.1", request["port"]))
    variables = {"PATH": os.environ["PATH"], **request["variables"]}
    for folder in (request["folder"], variables["HOME"]):
        Path(folder).mkdir(parents=True, exist_ok=True)
    try:
        if (needed := request["interpreter"]) and not shutil.which(needed, path=variables["PATH"]):
            raise ValueError(f"there is no {Path(needed).name[:80]}")
        program = subprocess.Popen(
            request["command"],
            cwd=request["folder"],
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        send(UNSTARTABLE, data=str(getattr(error, "strerror", error)).encode())
        os._exit(0)
    send(STARTED)
    _in_thread(_accept, listener)
    waiting = _in_thread(_wait_for_exit, program)
    # It stays until the lab closes the channel. A write to a closed one would make the lab drop
    # the frames that it has not read yet, EXITED among them.
    for _, number, data in frames:
        if inbox := _inboxes.get(number):
            inbox.put(data)
    with suppress(OSError):
        os.killpg(program.pid, signal.SIGTERM)
    waiting.join(GRACE_SECONDS)
    os._exit(0)


def _wait_for_exit(program: "subprocess.Popen[bytes]") -> None:
    copying = [_in_thread(_copy, 1, program.stdout), _in_thread(_copy, 2, program.stderr)]
    while (ended := os.wait())[0] != program.pid:
        continue  # Orphans are process 1's to reap.
    with suppress(ProcessLookupError):
        os.kill(-1, signal.SIGKILL)  # All else in this namespace, which may hold the pipes open.
    for thread in copying:
        thread.join()
    send(EXITED, data=b"%d" % os.waitstatus_to_exitcode(ended[1]))


def _copy(number: int, pipe: BufferedIOBase) -> None:
    while data := pipe.read1(CHUNK):
        send(PRINTED, number, data)


def _accept(listener: socket.socket) -> None:
    for number in count():
        connection, _ = listener.accept()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        _inboxes[number] = SimpleQueue()
        send(OPENED, number)
        _in_thread(_relay, number, connection)


def _relay(number: int, connection: socket.socket) -> None:
    with connection:
        delivering = _in_thread(_deliver, _inboxes[number], connection)
        with suppress(OSError):
            while data := connection.recv(CHUNK):
                send(SENT, number, data)
        send(SENT, number)
        delivering.join()
    del _inboxes[number]


def _deliver(inbox: SimpleQueue[bytes], connection: socket.socket) -> None:
    """Write queued data to a connection, so that a slow reader cannot block the channel."""
    with suppress(OSError):
        while data := inbox.get():
            connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)


def _frames() -> Iterator[tuple[int, int, bytes]]:
    with suppress(OSError, struct.error):
        while True:
            kind, number, size = HEADER.unpack(sys.stdin.buffer.read(HEADER.size))
            yield kind, number, sys.stdin.buffer.read(size)


def send(kind: int, number: int = 0, data: bytes = b"") -> None:
    with _sending, suppress(OSError):
        sys.stdout.buffer.write(frame(kind, number, data))
        sys.stdout.buffer.flush()


def _in_thread(work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
