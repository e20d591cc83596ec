"""The commands that maintain a lab: `doctor`, `prune` and `db`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agentlab.cli.options import AsJson, BaseUrl, ModelOption, command_group, the_lab
from agentlab.core.errors import BadInput, Exit
from agentlab.core.phrases import counted, listed
from agentlab.terminal.output import (
    Line,
    Styled,
    columns,
    command,
    confirm,
    present,
    respelt,
    say,
    status,
)

if TYPE_CHECKING:
    from agentlab.store.lab import Lab
    from agentlab.upkeep.deletion_groups import DeletionGroup
    from agentlab.upkeep.pruning import PrunePlan
    from agentlab.upkeep.space import Space


def doctor(model: ModelOption = None, base_url: BaseUrl = None, as_json: AsJson = False) -> int:
    """Say what is missing and how to get it. With --model, make one real, billed tool call.

    Example: agentlab doctor --model ollama:qwen3
    """
    from agentlab.core.settings import load_settings
    from agentlab.upkeep.doctor import check_up

    findings = check_up(load_settings(), model, base_url)
    rows: list[list[str | Styled]] = [
        [status("ok" if each.ok else "fail"), each.name, respelt(each.detail)] for each in findings
    ]
    problems = [each for each in findings if not each.ok]
    last: Line = "Fix what failed, and run this again." if problems else f"Next: {command('demo')}"
    present(as_json, {"ok": not problems, "checks": findings}, [*columns(rows), "", last])
    return problems[0].exit_code if problems else 0


def prune(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[ID]...", help="Runs, experiments, trials or captures."),
    ] = None,
    older_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="All that is older than 12h, 30d, 8w, ...")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    as_json: AsJson = False,
) -> int:
    """Delete runs, experiments and captures, and give the space back. What is needed stays.

    Example: agentlab prune --older-than 30d
    """
    from agentlab.store.locks import exclusively
    from agentlab.upkeep import LOCK, deletion_groups, pruning
    from agentlab.upkeep.space import space_of

    if bool(names) == (older_than is not None):
        raise BadInput("usage", "Give either IDs or --older-than.", "See `agentlab prune --help`.")
    before = None if older_than is None else deletion_groups.cutoff(older_than)
    lab = _lab_with_room()
    plan = pruning.plan_prune(lab, names or [], before)
    room: dict[str, Any] = {"files": 0, "freedBytes": 0}
    if dry_run or not plan.going:
        lines = list(_plan_lines(plan, "Would delete"))
    else:
        if not yes:
            for line in _plan_lines(plan, "This deletes"):
                say(line)
            confirm("Delete them for good? [y/N]", verb="delete", done="deleted")
        with exclusively(lab.database, LOCK, wait=True):
            was = space_of(lab)
            say(f"Deleting {_amount(plan.going)}")
            plan = pruning.prune(lab, plan, before)
            room, told = _reclaim(lab, was)
        lines = [*_plan_lines(plan, "Deleted"), *told]
    document = {
        "dryRun": dry_run,
        "deleted": [_described(group) for group in plan.going],
        "kept": [_described(group) | {"reason": reason} for group, reason in plan.kept],
    }
    present(as_json, document | room, lines)
    return Exit.FAIL if names and plan.kept else Exit.OK


def _lab_with_room() -> "Lab":
    from agentlab.core.settings import load_settings
    from agentlab.store.postgres import embedded

    embedded.release_reserve(load_settings().home)
    return the_lab()


def _reclaim(lab: "Lab", was: "Space") -> tuple[dict[str, Any], list[Line]]:
    from agentlab.reports.narration import size
    from agentlab.store.postgres import embedded
    from agentlab.upkeep.pruning import sweep_files
    from agentlab.upkeep.space import BUSY, compact, space_of

    say("Giving the space back")
    swept, why, now = sweep_files(lab.database), compact(lab), space_of(lab)
    why = BUSY if swept is None else why
    embedded.reserve_space(lab.settings.home)
    freed = max(was.total - now.total, 0)
    lines: list[Line] = [
        f"Freed {size(freed)}. The database now takes {size(now.database_bytes)}, and the "
        f"captures {size(now.capture_bytes)}."
    ]
    if why:
        later = f"To free the rest later: {command('db compact')}"
        lines.append(f"{why} {later}")
    return {"files": swept or 0, "freedBytes": freed, "space": now, "notCompacted": why}, lines


def _plan_lines(plan: "PrunePlan", verb: str) -> Iterator[Line]:
    yield f"{verb} {_amount(plan.going)}." if plan.going else "There is nothing to delete."
    yield from _by_kind(plan.going)
    by_reason = defaultdict(list)
    for group, reason in plan.kept:
        by_reason[reason].append(group)
    for reason, groups in by_reason.items():
        yield [("Kept: ", "yellow"), respelt(reason)]
        yield from _by_kind(groups)


def _amount(groups: Sequence["DeletionGroup"]) -> str:
    counts = {"run": sum(len(group.run_ids) for group in groups)}
    counts |= {
        kind: sum(group.kind == kind for group in groups) for kind in ("experiment", "capture")
    }
    return listed([counted(number, noun) for noun, number in counts.items() if number])


def _by_kind(groups: Sequence["DeletionGroup"]) -> Iterator[Line]:
    names = defaultdict(list)
    for group in groups:
        if group.kind == "capture":
            names["capture"].append(group.id)
        elif group.kind == "trial" and len(group.run_ids) == 1:
            names["run"].append(group.run_ids[0][:8])
        else:
            names[group.kind].append(f"{group.id[:8]} ({counted(len(group.run_ids), 'run')})")
    for noun, each in names.items():
        yield f"  {noun}{'s' * (len(each) > 1)} {listed(each, most=6)}"


def _described(group: "DeletionGroup") -> dict[str, Any]:
    from agentlab.core.instants import from_datetime

    used = from_datetime(group.last_used)
    return {"kind": group.kind, "id": group.id, "lastUsedAt": used, "runIds": group.run_ids}


db_app = command_group("Look after the lab's PostgreSQL.", "agentlab db url")


@db_app.command()
def start(as_json: AsJson = False) -> None:
    """Start the database. Every command that needs it also does.

    Example: agentlab db start
    """
    own = the_lab().settings.database_url is None
    which = "The lab's own database" if own else "The database at AGENTLAB_DATABASE_URL"
    present(as_json, {"running": True, "embedded": own}, [f"{which} is running."])


@db_app.command()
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


@db_app.command()
def url(as_json: AsJson = False) -> None:
    """Print the database's address.

    Example: psql "$(agentlab db url)"
    """
    from agentlab.core.settings import load_settings
    from agentlab.store.postgres import embedded

    settings = load_settings()
    address = settings.database_url or embedded.start(settings.home, say)
    present(as_json, {"url": address}, [address])


@db_app.command()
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


@db_app.command()
def compact(as_json: AsJson = False) -> None:
    """Give the room of deleted rows back to the disk. `prune` also does.

    Example: agentlab db compact
    """
    from agentlab.store.locks import exclusively
    from agentlab.upkeep import LOCK
    from agentlab.upkeep.space import space_of

    lab = _lab_with_room()
    with exclusively(lab.database, LOCK, wait=True):
        present(as_json, *_reclaim(lab, space_of(lab)))


@db_app.command()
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


@db_app.command()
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
