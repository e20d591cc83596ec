"""How clients reach the embedded server, whose socket is in its data folder."""

import hashlib
import itertools
import os
import re
import socket
import struct
from pathlib import Path
from urllib.parse import quote, urlencode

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
    """Whether a server replies. Connecting is not enough: a dying one still holds its socket."""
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
    """`data` itself, or a short link to it. The link opens nothing: the folder's mode decides."""
    if _DIRECT.fullmatch(str(data)):
        return data
    name = f"agentlab-{hashlib.sha256(os.fsencode(data)).hexdigest()[:16]}"
    links = (_LINKS / f"{name}-{attempt}" for attempt in itertools.count())
    return next(link for link in links if _claim(link, data))


def _claim(link: Path, data: Path) -> bool:
    """Anyone can predict the name, so what is already there counts only if this user made it."""
    try:
        link.symlink_to(data)
    except FileExistsError:
        return link.is_symlink() and link.lstat().st_uid == os.geteuid() and link.readlink() == data
    return True
