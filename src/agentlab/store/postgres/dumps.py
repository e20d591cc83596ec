"""Run `pg_dump` and `pg_restore` of the server's own major version."""

import os
import subprocess
from pathlib import Path

from psycopg.conninfo import make_conninfo

from agentlab.core.errors import HarnessFault
from agentlab.core.settings import Settings
from agentlab.store.database import parse_url
from agentlab.store.postgres import embedded
from agentlab.store.postgres.programs import Progress, obtain

_ANYWHERE = ("--no-owner", "--no-privileges")


def dump(settings: Settings, major: int, path: Path, progress: Progress) -> None:
    """Write a consistent dump of the database, while others go on working."""
    _run(settings, major, progress, "pg_dump", "--format=custom", f"--file={path}", *_ANYWHERE)


def load(settings: Settings, major: int, path: Path, progress: Progress) -> None:
    """Restore a dump in one transaction."""
    whole = ("--single-transaction", "--no-comments")
    _run(settings, major, progress, "pg_restore", *whole, *_ANYWHERE, str(path.absolute()))


def _run(settings: Settings, major: int, progress: Progress, program: str, *words: str) -> None:
    address = parse_url(settings.database_url or embedded.start(settings.home, progress))
    # Other users of the machine can read a command's arguments.
    secret = {"PGPASSWORD": str(address.pop("password"))} if "password" in address else {}
    path = obtain(settings.home, major, progress).bin / program
    if not path.exists():
        raise HarnessFault(
            "database_unavailable",
            f"{path.parent} has no {program}.",
            "Install PostgreSQL's client programs, or set AGENTLAB_POSTGRES_BIN=download.",
        )
    done = subprocess.run(
        [path, "--no-password", f"--dbname={make_conninfo('', **address)}", *words],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        env=os.environ | secret | {"LC_ALL": "C"},
        check=False,
    )
    if done.returncode != 0:
        said = done.stderr.strip().partition("\n")[0].removeprefix(f"{program}: error: ")
        newer = "unsupported version" in said
        raise HarnessFault(
            "database_refused",
            f"{program} failed, and the database is as it was: {said or done.returncode}.",
            f"The backup is of a PostgreSQL newer than {major}. Set AGENTLAB_POSTGRES_BIN to such "
            "a one, or to `download`, and restore into a new home."
            if newer
            else "",
        )
