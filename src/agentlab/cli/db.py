"""`agentlab db`."""

from pathlib import Path
from typing import Annotated

import typer

from agentlab.cli.options import AsJson, group, the_lab
from agentlab.core.phrases import counted
from agentlab.terminal.output import present, say

app = group("Look after the lab's PostgreSQL.", "agentlab db url")


@app.command()
def start(as_json: AsJson = False) -> None:
    """Start the database. Every command that needs it also does.

    Example: agentlab db start
    """
    own = the_lab().settings.database_url is None
    which = "The lab's own database" if own else "The database at AGENTLAB_DATABASE_URL"
    present(as_json, {"running": True, "embedded": own}, [f"{which} is running."])


@app.command()
def stop(as_json: AsJson = False) -> None:
    """Stop the lab's own database, keeping its data. Any other is left alone.

    Example: agentlab db stop
    """
    from agentlab.core.settings import load_settings
    from agentlab.store.postgres import embedded

    stopped = embedded.stop(load_settings().home)
    line = (
        "Stopped the lab's own database." if stopped else "The lab's own database is not running."
    )
    present(as_json, {"stopped": stopped}, [line])


@app.command()
def url(as_json: AsJson = False) -> None:
    """Print the database's address.

    Example: psql "$(agentlab db url)"
    """
    from agentlab.core.settings import load_settings
    from agentlab.store.postgres import embedded

    settings = load_settings()
    address = settings.database_url or embedded.start(settings.home, say)
    present(as_json, {"url": address}, [address])


@app.command()
def migrate(as_json: AsJson = False) -> None:
    """Bring the schema up to date. Every command that needs it also does.

    Example: agentlab db migrate
    """
    from agentlab.core.settings import load_settings
    from agentlab.store import migrations
    from agentlab.store.lab import connect
    from agentlab.store.tables import REVISION

    changed = migrations.migrate(connect(load_settings(), say).database)
    line = f"The schema is {'now' if changed else 'already'} at revision {REVISION}."
    present(as_json, {"revision": REVISION, "changed": changed}, [line])


@app.command()
def compact(as_json: AsJson = False) -> None:
    """Give the room of deleted rows back to the disk. `prune` also does.

    Example: agentlab db compact
    """
    from agentlab.cli.pruning import lab_with_room, reclaim
    from agentlab.store.locks import exclusively
    from agentlab.upkeep import LOCK
    from agentlab.upkeep.space import space_of

    lab = lab_with_room()
    with exclusively(lab.database, LOCK, wait=True):
        present(as_json, *reclaim(lab, space_of(lab)))


@app.command()
def backup(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A new folder.")],
    as_json: AsJson = False,
) -> None:
    """Copy the database, keys, captures and receipts to a folder, while the lab goes on working.

    Example: agentlab db backup ~/backups/lab-monday
    """
    from agentlab.core.settings import load_settings
    from agentlab.store.lab import connect
    from agentlab.upkeep.backups import back_up

    made = back_up(connect(load_settings(), say), folder, say)
    lines = [f"Backed up the database and {counted(made.captures, 'capture')} to {made.folder}."]
    if made.signing_key:
        lines.append("It holds the lab's private signing key, so keep it from others.")
    present(as_json, made, lines)


@app.command()
def restore(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Made by `db backup`.")],
    as_json: AsJson = False,
) -> None:
    """Load a backup of your own into a lab that has no runs yet.

    Example: agentlab db restore ~/backups/lab-monday
    """
    from agentlab.core.settings import load_settings
    from agentlab.store.lab import connect
    from agentlab.upkeep import backups

    done = backups.restore(connect(load_settings(), say), folder, say)
    counts = f"{counted(done.runs, 'run')} and {counted(done.captures, 'capture')}"
    present(as_json, done, [f"Restored {counts}."])
