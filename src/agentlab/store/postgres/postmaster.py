"""Launch, recognise and stop the server process of one data folder."""

import hashlib
import itertools
import os
import pwd
import re
import signal
import socket
import struct
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, urlencode

from agentlab.core.errors import HarnessFault
from agentlab.store.postgres.programs import Programs, clean_environment


def unprivileged(folder: Path) -> list[str]:
    """Return the command prefix under which PostgreSQL may keep its data in `folder`.

    The prefix ends in an exec, so the process is PostgreSQL itself and signals reach it. For root,
    the folder is made if need be and handed to whoever PostgreSQL runs as.
    """
    if os.geteuid() != 0:
        return []
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    refusal = "there is no account named nobody"
    for prefix, uid, gid in _unprivileged_prefixes():
        try:
            _run([*prefix, "true"])
            _change_owner(folder, uid, gid)
            _run([*prefix, "test", "-w", str(folder)])
        except OSError as error:
            refusal = f"{error.filename}: {error.strerror}"
        except subprocess.CalledProcessError as error:
            refusal = error.stderr.strip() or "the account nobody cannot reach the folder"
        else:
            return prefix
    raise HarnessFault(
        "database_unavailable",
        f"PostgreSQL refuses to run as root, and neither a user namespace nor another account "
        f"can use {folder} ({refusal}).",
        "Run the lab as an ordinary user, or install util-linux for unshare and setpriv.",
    )


def _unprivileged_prefixes() -> Iterator[tuple[list[str], int, int]]:
    """Yield each prefix worth trying, with the owner that it needs the folder to have."""
    try:
        # initdb looks its user up, so even a namespace needs an ID that has an account.
        account = pwd.getpwnam("nobody")
    except KeyError:
        return
    uid, gid = account.pw_uid, account.pw_gid
    yield ["unshare", "--user", f"--map-user={uid}", f"--map-group={gid}", "--"], 0, 0
    # Containers often forbid namespaces. The account then keeps one capability, to pass through
    # folders such as /root that stay closed to its other processes. Docker grants only the second.
    for capability in ("dac_read_search", "dac_override"):
        become = ["setpriv", f"--reuid={uid}", f"--regid={gid}", "--clear-groups", "--no-new-privs"]
        keep = [f"--inh-caps=-all,+{capability}", f"--ambient-caps=+{capability}"]
        # Without this bit access(2), which PostgreSQL uses to find itself, ignores capabilities.
        yield [*become, *keep, "--securebits=+no_setuid_fixup", "--"], uid, gid


def _run(command: list[str]) -> None:
    subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", check=True
    )


def _change_owner(folder: Path, uid: int, gid: int) -> None:
    """Change a folder's owner, its own entry last, so that an interrupted change is redone."""
    if folder.stat().st_uid != uid:
        for path in [*folder.rglob("*"), folder.resolve()]:
            os.lchown(path, uid, gid)


USER = DATABASE = "agentlab"
PORT = 5432
SOCKET = f".s.PGSQL.{PORT}"

# The one message that PostgreSQL answers before a login, and keeps out of its log.
_SSL_REQUEST = struct.pack("!ii", 8, 80877103)
# macOS allows a socket's path 103 bytes, and clients read commas and colons as lists of hosts.
_DIRECT = re.compile(rf"[\w ./-]{{1,{103 - len(SOCKET) - 1}}}", re.ASCII)
# Not TMPDIR, which may be long itself and differs between one user's shells.
_LINKS = Path("/tmp")

# libpq fills whatever a URL leaves out from variables that are meant for some other server.
_OVERRIDES = {
    "PGHOSTADDR": ("hostaddr", ""),
    "PGOPTIONS": ("options", "-c search_path=public"),
    "PGCLIENTENCODING": ("client_encoding", "UTF8"),
    "PGSSLMODE": ("sslmode", "disable"),
    "PGGSSENCMODE": ("gssencmode", "disable"),
    "PGCHANNELBINDING": ("channel_binding", "disable"),
    "PGREQUIREAUTH": ("require_auth", "none"),
    "PGREQUIREPEER": ("requirepeer", ""),
    "PGTARGETSESSIONATTRS": ("target_session_attrs", "any"),
}


def url(data: Path) -> str:
    query = {"host": str(_socket_folder(data)), "port": str(PORT)}
    query.update(override for name, override in _OVERRIDES.items() if name in os.environ)
    return f"postgresql://{USER}@/{DATABASE}?{urlencode(query, safe='/', quote_via=quote)}"


def answers(data: Path) -> bool:
    """Say whether a server replies. Connecting is not enough: a dying one holds its socket."""
    path = _socket_folder(data) / SOCKET
    with socket.socket(socket.AF_UNIX) as client:
        client.settimeout(5)
        try:
            client.connect(str(path))
            client.sendall(_SSL_REQUEST)
            return bool(client.recv(1))
        except OSError:
            return False


def forget(data: Path) -> None:
    """Remove the short link to `data`, if it has one."""
    if (folder := _socket_folder(data)) != data:
        folder.unlink(missing_ok=True)


def _socket_folder(data: Path) -> Path:
    """Return `data` or a short link to it. The folder's mode still decides who may enter."""
    if _DIRECT.fullmatch(str(data)):
        return data
    name = f"agentlab-{hashlib.sha256(os.fsencode(data)).hexdigest()[:16]}"
    links = (_LINKS / f"{name}-{attempt}" for attempt in itertools.count())
    return next(link for link in links if _claim(link, data))


def _claim(link: Path, data: Path) -> bool:
    """Create the link, or accept an existing one if this user made it.

    Anyone can guess its name.
    """
    try:
        link.symlink_to(data)
    except FileExistsError:
        return link.is_symlink() and link.lstat().st_uid == os.geteuid() and link.readlink() == data
    return True


_TIMEOUT_SECONDS = 120
_POLL_SECONDS = 0.02
_SETTINGS = {
    "listen_addresses": "",
    "port": PORT,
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
    return _status(data) == "ready" and answers(data)


def pid(data: Path) -> int | None:
    """Return the live server's process ID. The one on file may have passed to another process."""
    recorded = _pid_file(data)[0]
    if recorded.isdecimal() and _mark(data) in _arguments(int(recorded)):
        return int(recorded)
    return None


def settle(data: Path) -> bool:
    """Wait out a server that is starting or stopping, and say whether one is now ready."""
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while not ready(data):
        if pid(data) is None:
            return False
        if _status(data) == "ready" and not (data / SOCKET).exists():
            shut_down(data)
        _pause(deadline, data, "become ready")
    return True


def launch(programs: Programs, data: Path) -> None:
    """Start a server that outlives this process, and wait until it takes connections."""
    command = [*unprivileged(data), str(programs.bin / "postgres"), "-D", str(data), _mark(data)]
    command += [f"--{name}={value}" for name, value in _SETTINGS.items()]
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while not settle(data):
        # PostgreSQL would take a reused process ID in these for a live server. Its shared memory
        # still keeps two servers out of one folder.
        (data / "postmaster.pid").unlink(missing_ok=True)
        (data / f"{SOCKET}.lock").unlink(missing_ok=True)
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
    deadline = time.monotonic() + _TIMEOUT_SECONDS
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
    """Return an argument that only this folder's server has. A move keeps it; a copy does not."""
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
        raise _fault(data, f"{goal} within {_TIMEOUT_SECONDS} seconds")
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
        f"Fix what its log says, or set AGENTLAB_DATABASE_URL. {_log(data)} ends:\n"
        f"{_log_tail(data)}",
    )
