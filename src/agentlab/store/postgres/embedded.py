"""The lab's own PostgreSQL server, kept under its home and reachable by one user."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from agentlab.core.errors import HarnessFault, database_full, is_out_of_room
from agentlab.store.postgres import postmaster
from agentlab.store.postgres.locks import exclusive
from agentlab.store.postgres.postmaster import unprivileged
from agentlab.store.postgres.programs import Programs, Progress, clean_environment, obtain, silent

RESERVE_BYTES = 40 << 20
"""Enough for a prune on a full disk: two segments of the write-ahead log, and some to spare."""


def reserve_space(home: Path) -> None:
    """Reserve disk space for a later prune, if that leaves as much again free."""
    path = _reserve_file(home)
    with suppress(OSError):
        if not path.exists() and shutil.disk_usage(path.parent).free >= 2 * RESERVE_BYTES:
            with path.open("wb") as file:
                if hasattr(os, "posix_fallocate"):
                    os.posix_fallocate(file.fileno(), 0, RESERVE_BYTES)
                else:
                    file.write(bytes(RESERVE_BYTES))


def release_reserve(home: Path) -> None:
    """Delete the reserve if the disk is nearly full."""
    if _disk_is_nearly_full(home):
        _reserve_file(home).unlink(missing_ok=True)


def _disk_is_nearly_full(home: Path) -> bool:
    with suppress(OSError):
        return shutil.disk_usage(_reserve_file(home).parent).free < RESERVE_BYTES // 2
    return False


def _reserve_file(home: Path) -> Path:
    return home / "postgres" / "reserve"


def start(home: Path, progress: Progress = silent) -> str:
    """Create and start the lab's database as needed, and return its URL."""
    with _data_folder(home) as data:
        if not postmaster.ready(data):
            _make_private(data.parent)
            with exclusive(data.parent, lambda: progress("Waiting for the database")) as lock:
                if not postmaster.settle(data):
                    _bring_up(home, data, lock, progress)
                    reserve_space(home)
        return postmaster.url(data)


def stop(home: Path) -> bool:
    """Shut the server down cleanly. False if it was not running."""
    with _data_folder(home) as data:
        if not data.parent.is_dir():
            return False
        with exclusive(data.parent):
            stopped = postmaster.shut_down(data)
            postmaster.forget(data)
        return stopped


def running(home: Path) -> bool:
    with _data_folder(home) as data:
        return postmaster.pid(data) is not None


@contextmanager
def _data_folder(home: Path) -> Iterator[Path]:
    """Name the data folder, and explain any refusal by the file system while it is in use."""
    try:
        yield home.resolve() / "postgres" / "data"
    except HarnessFault as error:
        # On a full disk the server cannot even log why it did not start.
        if _disk_is_nearly_full(home) or "No space left" in str(error):
            raise database_full() from error
        raise
    except OSError as error:
        if is_out_of_room(error):
            raise database_full() from error
        raise HarnessFault(
            "database_unavailable",
            f"The lab's database cannot use {error.filename or home}: {error.strerror}.",
            "Set AGENTLAB_HOME to a folder that you can write to, or set AGENTLAB_DATABASE_URL.",
        ) from error


def _make_private(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Under sudo, going on would take the data away from its owner.
    if folder.stat().st_uid != os.geteuid():
        raise HarnessFault(
            "database_unavailable",
            f"The database in {folder} belongs to another user.",
            "Run the lab as that user, or set AGENTLAB_HOME to a folder of your own.",
        )
    folder.chmod(0o700)


def _bring_up(home: Path, data: Path, lock: int, progress: Progress) -> None:
    if data.exists():
        programs = obtain(home, _major_that_made(data), progress)
    else:
        programs = obtain(home, progress=progress)
        progress(f"Creating the lab's database (PostgreSQL {programs.major}, once)")
        _create(programs, data, lock)
    postmaster.launch(programs, data)


def _major_that_made(data: Path) -> int:
    try:
        return int((data / "PG_VERSION").read_bytes())
    except (FileNotFoundError, ValueError):
        raise HarnessFault(
            "database_unavailable",
            f"{data} is not a whole PostgreSQL data folder: its PG_VERSION is missing or damaged.",
            "Restore it from a backup, or move it away to start with an empty database.",
        ) from None


def _create(programs: Programs, data: Path, lock: int) -> None:
    """Build the data under another name, so that `data` is either whole or absent."""
    draft = data.with_name("draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(mode=0o700)
    prefix = unprivileged(draft)

    def run(program: str, *arguments: str, sql: str = "") -> None:
        done = subprocess.run(
            [*prefix, programs.bin / program, *arguments],
            input=sql,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            errors="replace",
            cwd="/",
            env=clean_environment() | {"PGDATA": str(draft), "TZ": "UTC"},
            # If this command is killed, the next one waits until the orphan has left the draft.
            pass_fds=[lock],
            check=False,
        )
        if done.returncode != 0:
            raise HarnessFault(
                "database_unavailable",
                "The lab's database could not be created.",
                f"Fix what {program} says, or set AGENTLAB_DATABASE_URL:\n{done.stderr.strip()}",
            )

    run("initdb", f"--username={postmaster.USER}", "--auth=trust", "--encoding=UTF8", "--locale=C")
    create = f"CREATE DATABASE {postmaster.DATABASE}\n"
    run("postgres", "--single", "--exit_on_error=on", "postgres", sql=create)
    draft.rename(data)
