"""Back up a lab's database, keys, captures and receipts to one folder, and restore them."""

import os
import shutil
import tempfile
from pathlib import Path

from sqlalchemy import exists, func, select, text

from agentlab.core.errors import BadInput
from agentlab.core.models import Model
from agentlab.core.results import Ending
from agentlab.core.settings import Settings
from agentlab.runner.jobs import settle
from agentlab.runner.recovery import recover
from agentlab.store.keys import Keyring
from agentlab.store.lab import Lab
from agentlab.store.locks import exclusively
from agentlab.store.migrations import migrate
from agentlab.store.postgres import dumps
from agentlab.store.postgres.programs import Progress
from agentlab.store.tables import VERSION_TABLE, jobs, metadata, runs
from agentlab.upkeep import LOCK
from agentlab.upkeep.deletion_groups import capture_groups

DUMP = "database.dump"
_BESIDE = ("keys", "captures", "receipts")
_WAS_WAITING = Ending.stopped("interrupted", "It was waiting when the lab was backed up.")
_TABLES = text("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")


class Backup(Model):
    folder: str
    captures: int
    signing_key: bool
    """Whether the folder holds a private key."""


class Restored(Model):
    runs: int
    captures: int


def back_up(lab: Lab, folder: Path, progress: Progress) -> Backup:
    """Write a backup to a new folder, which appears whole or not at all. Nothing is migrated."""
    settings, folder = lab.settings, folder.absolute()
    if os.path.lexists(folder):
        raise BadInput("conflict", f"{folder} already exists.", "Name a new folder.")
    if any(folder.resolve().is_relative_to((settings.home / n).resolve()) for n in _BESIDE):
        raise BadInput("conflict", f"{folder} would be part of itself.", "Name another folder.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with (
        exclusively(lab.database, LOCK, wait=True),
        tempfile.TemporaryDirectory(dir=folder.parent, prefix=f".{folder.name}.") as staging,
    ):
        (made := Path(staging, "backup")).mkdir(mode=0o700)
        progress("Dumping the database")
        dumps.dump(settings, _major(lab), made / DUMP, progress)
        # Afterwards, so that whatever the dump names is there already.
        _copy_missing(settings.home, made)
        if lab.keyring.has_signing_key:  # One that a setting names stays where it is.
            _keyring_in(made).trust(lab.keyring.signing_key.public_key())
        made.rename(folder)
    return Backup(
        folder=str(folder),
        captures=len(capture_groups(folder / "captures")),
        signing_key=_keyring_in(folder).has_signing_key,
    )


def restore(lab: Lab, folder: Path, progress: Progress) -> Restored:
    """Restore a backup into a lab with an empty database. No file in its home is replaced."""
    settings = lab.settings
    if not (folder / DUMP).is_file():
        raise BadInput(
            "not_found",
            f"{folder} holds no {DUMP}.",
            "Name a folder that `agentlab db backup` made.",
        )
    with exclusively(lab.database, LOCK, wait=True):
        _require_empty_database(lab)
        _copy_missing(folder, settings.home)
        progress("Restoring the database")
        dumps.load(settings, _major(lab), folder / DUMP, progress)
        migrate(lab.database)
        with lab.database.transaction() as connection:
            # The other lab may have run them since, and they must not spend money twice.
            settle(connection, jobs.c.status == "queued", _WAS_WAITING)
            connection.execute(text(f"ANALYZE {', '.join(metadata.tables)}"))
            count = connection.execute(select(func.count()).select_from(runs)).scalar_one()
    recover(lab)
    return Restored(runs=count, captures=len(capture_groups(folder / "captures")))


def _major(lab: Lab) -> int:
    with lab.database.reading() as connection:
        return int((connection.dialect.server_version_info or (0,))[0])


def _keyring_in(home: Path) -> Keyring:
    return Keyring(Settings(home=home))


def _require_empty_database(lab: Lab) -> None:
    """Require an empty database, dropping the empty tables that any command creates."""
    with lab.database.transaction() as connection:
        found = set(connection.scalars(_TABLES))
        if not found:
            return
        if not lab.settings.database_url and found == {VERSION_TABLE, *metadata.tables}:
            connection.execute(text(f"LOCK TABLE {', '.join(metadata.tables)}"))
            tables = metadata.tables.values()
            if not any(connection.scalar(select(exists().select_from(each))) for each in tables):
                connection.execute(text("DROP SCHEMA public CASCADE; CREATE SCHEMA public"))
                return
    raise BadInput(
        "conflict",
        "This lab's database is not empty, and a restore replaces nothing.",
        "Restore with a new AGENTLAB_HOME, and on your own server into a database with no tables.",
    )


def _copy_missing(source: Path, target: Path) -> None:
    """Copy each key, capture and receipt that the target lacks. Each appears whole.

    Hidden entries are indexes and unfinished work, and are left out.
    """
    target.mkdir(mode=0o700, parents=True, exist_ok=True)
    for part in (*_BESIDE, "keys/trusted"):
        for path in sorted((source / part).glob("[!.]*")):
            copy = target / part / path.name
            if not os.path.lexists(copy):
                copy.parent.mkdir(mode=0o700, exist_ok=True)
                with tempfile.TemporaryDirectory(dir=copy.parent, prefix=".") as staging:
                    _copy(path, Path(staging, "copy"), 0o600 if part == "keys" else 0o644)
                    Path(staging, "copy").rename(copy)


def _copy(source: Path, target: Path, mode: int) -> None:
    if source.is_dir():
        target.mkdir()
        for each in source.glob("[!.]*"):
            _copy(each, target / each.name, mode)
        return
    shutil.copyfile(source, target)
    target.chmod(mode)
    with target.open("rb") as file:
        os.fsync(file.fileno())
