"""Find PostgreSQL's server programs on this machine, or install conda-forge's build."""

import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from agentlab.core.errors import BadInput, HarnessFault
from agentlab.core.settings import environment
from agentlab.store.postgres.locks import exclusive

Progress = Callable[[str], None]

OLDEST_MAJOR = 15
CHOICE = "AGENTLAB_POSTGRES_BIN"
"""A folder of server programs to use, or `download` to ignore those on the machine."""

_OFF_PATH = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "usr/local/pgsql/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
    "home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
    "Applications/Postgres.app/Contents/Versions/*/bin",
)
_COMPLETE = ".complete"
# conda writes the install path into the programs, in a field of 255 bytes.
_LONGEST_INSTALL_PATH = 200


@dataclass(frozen=True)
class Programs:
    bin: Path
    major: int


def silent(_message: str) -> None:
    """Discard a progress message."""


def clean_environment() -> dict[str, str]:
    """Return variables for a PostgreSQL program, without the user's PG*, locale or keys."""
    kept = ("PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
    return {name: os.environ[name] for name in kept if name in os.environ} | {"LC_ALL": "C"}


def locate(home: Path, major: int | None = None) -> Programs | None:
    """Find the first usable server programs, of exactly `major` if that is given."""
    choice = environment().get(CHOICE)
    if choice not in (None, "download"):
        return _chosen(Path(choice).expanduser().absolute(), major)
    installed = [done.parent / "bin" for done in _newest_first(_installs(home), f"*/{_COMPLETE}")]
    for folder in installed if choice else [*_on_machine(), *installed]:
        found = _inspect(folder)
        if found and major in (None, found.major):
            return found
    return None


def obtain(home: Path, major: int | None = None, progress: Progress = silent) -> Programs:
    """Find the server programs, installing conda-forge's build if there are none."""
    if found := locate(home, major):
        return found
    installs = _installs(home)
    try:
        installs.mkdir(parents=True, exist_ok=True)
        with exclusive(installs, lambda: progress("Waiting for PostgreSQL's download")) as lock:
            return locate(home, major) or _install(installs, major, lock, progress)
    except OSError as error:
        raise HarnessFault(
            "database_unavailable",
            f"PostgreSQL cannot be installed in {installs}: {error.strerror}.",
            "Set AGENTLAB_HOME to a folder that you can write to.",
        ) from error


def _chosen(folder: Path, major: int | None) -> Programs:
    found = _inspect(folder)
    if found and major in (None, found.major):
        return found
    wanted = f"{major}, which made the lab's data" if major else f"{OLDEST_MAJOR} or newer"
    raise BadInput(
        "invalid_setting",
        f"{CHOICE} names {folder}, which lacks initdb and postgres of version {wanted}.",
        "Name another folder, set it to `download`, or unset it.",
    )


def _on_machine() -> Iterator[Path]:
    yield from (Path(entry) for entry in os.get_exec_path() if Path(entry).is_absolute())
    for pattern in _OFF_PATH:
        yield from _newest_first(Path("/"), pattern)


def _newest_first(root: Path, pattern: str) -> list[Path]:
    try:
        return sorted(root.glob(pattern), reverse=True)
    except OSError:
        return []


def _inspect(folder: Path) -> Programs | None:
    """Return the programs in `folder`, if they include a server that runs and is new enough."""
    if not all(os.access(folder / name, os.X_OK) for name in ("initdb", "postgres")):
        return None
    try:
        banner = subprocess.check_output(
            [folder / "postgres", "--version"],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=clean_environment(),
            timeout=60,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    version = re.search(rb"\(PostgreSQL\) (\d+)", banner)
    if not version or int(version[1]) < OLDEST_MAJOR:
        return None
    # Folders on PATH often hold links to just a few of the programs.
    return Programs((folder / "postgres").resolve().parent, int(version[1]))


def _installs(home: Path) -> Path:
    """Return the folder for downloads: under the home, if PostgreSQL can run from that path."""
    path = os.fsencode(home.resolve())
    # initdb hands its own path to a shell, between double quotes.
    usable = len(path) <= _LONGEST_INSTALL_PATH and not re.search(rb'["$`\\\n]', path)
    return (home.resolve() if usable else platformdirs.user_cache_path("agentlab")) / "programs"


def _install(installs: Path, major: int | None, lock: int, progress: Progress) -> Programs:
    """Install in place, as the programs remember their path; only the last step makes it count."""
    progress("Downloading PostgreSQL from conda-forge (about 70 MB with its installer, once)")
    versions = f"{major}.*" if major else f">={OLDEST_MAJOR}"
    download = subprocess.run(
        [sys.executable, "-P", Path(__file__).with_name("download.py"), versions, installs],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        # If this command is killed, the next one waits until the orphan has stopped writing.
        pass_fds=[lock],
        check=False,
    )
    if not download.stdout:
        cause = " ".join(download.stderr.split()) or f"exit status {download.returncode}"
        raise HarnessFault(
            "database_unavailable",
            f"PostgreSQL {versions} could not be downloaded from conda-forge ({cause}).",
            "Check the network and try again, install PostgreSQL with your package manager, "
            "or set AGENTLAB_DATABASE_URL.",
        )
    prefix = installs / download.stdout.strip()
    found = _inspect(prefix / "bin")
    if not found:
        raise HarnessFault(
            "database_unavailable",
            f"conda-forge's PostgreSQL, installed in {prefix}, does not run on this machine.",
            "Install PostgreSQL with your package manager, or set AGENTLAB_DATABASE_URL.",
        )
    (prefix / _COMPLETE).touch()
    return found
