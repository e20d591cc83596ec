"""Launch, recognise and stop the server process of one data folder."""

import os
import signal
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

from agentlab.contracts.errors import HarnessFault
from agentlab.store.postgres import address
from agentlab.store.postgres.account import unprivileged
from agentlab.store.postgres.programs import Programs, clean_environment

_PATIENCE_SECONDS = 120
_POLL_SECONDS = 0.02
_SETTINGS = {
    "listen_addresses": "",
    "port": address.PORT,
    # Relative to the data folder. The home's length and spelling then cannot matter, and a server
    # whose home was deleted cannot remove its successor's socket as it exits.
    "unix_socket_directories": ".",
    "unix_socket_permissions": "0700",
    "max_connections": 200,
    "fsync": "on",
    "synchronous_commit": "on",
    "timezone": "UTC",
    "log_timezone": "UTC",
    "logging_collector": "off",
}


def ready(data: Path) -> bool:
    return _status(data) == "ready" and address.answers(data)


def pid(data: Path) -> int | None:
    """The live server's process ID. The one on file may since have gone to any other process."""
    recorded = _pid_file(data)[0]
    if recorded.isdecimal() and _mark(data) in _arguments(int(recorded)):
        return int(recorded)
    return None


def settle(data: Path) -> bool:
    """Wait out a server that is starting or stopping, and say whether one is now ready."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not ready(data):
        if pid(data) is None:
            return False
        if _status(data) == "ready" and not (data / address.SOCKET).exists():
            shut_down(data)
        _pause(deadline, data, "become ready")
    return True


def launch(programs: Programs, data: Path) -> None:
    """Start a server that outlives this process, and wait until it takes connections."""
    command = [*unprivileged(data), str(programs.bin / "postgres"), "-D", str(data), _mark(data)]
    command += [f"--{name}={value}" for name, value in _SETTINGS.items()]
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not settle(data):
        # PostgreSQL would take a reused process ID in these for a live server. Its shared memory
        # still keeps two servers out of one folder.
        (data / "postmaster.pid").unlink(missing_ok=True)
        (data / f"{address.SOCKET}.lock").unlink(missing_ok=True)
        server = _spawn(command, _log(data))
        while server.returncode is None:
            if ready(data):
                return
            _pause(deadline, data, "start")
        # A killed server's backends hold that memory until they notice, and then this clears.
        if "is still in use" not in _log_tail(data) and pid(data) is None:
            raise _fault(data, "start")
        _pause(deadline, data, "start", seconds=0.5)


def shut_down(data: Path) -> bool:
    """End the sessions, write a checkpoint and wait for the exit. False if no server ran."""
    server = pid(data)
    if server is None:
        return False
    with suppress(ProcessLookupError):
        os.kill(server, signal.SIGINT)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while _mark(data) in _arguments(server):
        _pause(deadline, data, "stop")
    return True


def _spawn(command: list[str], log: Path) -> subprocess.Popen[bytes]:
    with suppress(FileNotFoundError):
        log.replace(log.with_suffix(".previous.log"))
    with log.open("ab") as output:
        server = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd="/",
            env=clean_environment(),
            start_new_session=True,
        )
    # Sets `returncode`, and leaves no zombie under a command that outlives the server.
    threading.Thread(target=server.wait, name="postgres-reaper", daemon=True).start()
    return server


def _mark(data: Path) -> str:
    """An argument that only this folder's server has: a moved home keeps it, and a copy doesn't."""
    identity = data.stat()
    return f"--cluster_name=agentlab-{identity.st_dev}-{identity.st_ino}"


def _arguments(process: int) -> list[str]:
    import psutil

    try:
        return psutil.Process(process).cmdline()
    except psutil.Error:
        return []


def _pid_file(data: Path) -> list[str]:
    try:
        return (data / "postmaster.pid").read_text("ascii", "replace").strip().split("\n")
    except (FileNotFoundError, NotADirectoryError):
        return [""]


def _status(data: Path) -> str:
    return _pid_file(data)[-1]


def _pause(deadline: float, data: Path, goal: str, seconds: float = _POLL_SECONDS) -> None:
    if time.monotonic() > deadline:
        raise _fault(data, f"{goal} within {_PATIENCE_SECONDS} seconds")
    time.sleep(seconds)


def _log(data: Path) -> Path:
    return data.parent / "server.log"


def _log_tail(data: Path) -> str:
    try:
        return "\n".join(_log(data).read_text("utf-8", "replace").splitlines()[-8:])
    except FileNotFoundError:
        return ""


def _fault(data: Path, goal: str) -> HarnessFault:
    return HarnessFault(
        "database_unavailable",
        f"The lab's PostgreSQL did not {goal}.",
        f"Mend what its log says, or set AGENTLAB_DATABASE_URL. {_log(data)} ends:\n"
        f"{_log_tail(data)}",
    )
