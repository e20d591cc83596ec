"""`agentlab prune`, and the lines that say what room came back."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agentlab.cli.options import AsJson, the_lab
from agentlab.core.errors import BadInput, Exit
from agentlab.core.phrases import counted, listed
from agentlab.terminal.output import Line, command, confirm, present, respelt, say

if TYPE_CHECKING:
    from agentlab.store.lab import Lab
    from agentlab.upkeep.deletion_groups import Lot
    from agentlab.upkeep.pruning import Sorted
    from agentlab.upkeep.space import Space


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
    from agentlab.upkeep import LOCK, pruning
    from agentlab.upkeep import deletion_groups as choosing
    from agentlab.upkeep.space import space_of

    if bool(names) == (older_than is not None):
        raise BadInput("usage", "Give either IDs or --older-than.", "See `agentlab prune --help`.")
    before = None if older_than is None else choosing.cutoff(older_than)
    lab = lab_with_room()
    plan = pruning.plan_prune(lab, names or [], before)
    room: dict[str, Any] = {"files": 0, "freedBytes": 0}
    if dry_run or not plan.going:
        lines = list(_account(plan, "Would delete"))
    else:
        if not yes:
            for line in _account(plan, "This deletes"):
                say(line)
            confirm("Delete them for good? [y/N]", verb="delete", done="deleted")
        with exclusively(lab.database, LOCK, wait=True):
            was = space_of(lab)
            say(f"Deleting {_amount(plan.going)}")
            plan = pruning.prune(lab, plan, before)
            room, told = reclaim(lab, was)
        lines = [*_account(plan, "Deleted"), *told]
    document = {
        "dryRun": dry_run,
        "deleted": [_described(lot) for lot in plan.going],
        "kept": [_described(lot) | {"reason": reason} for lot, reason in plan.kept],
    }
    present(as_json, document | room, lines)
    return Exit.FAIL if names and plan.kept else Exit.OK


def lab_with_room() -> "Lab":
    from agentlab.core.settings import load_settings
    from agentlab.store.postgres import embedded as reserve

    reserve.release(load_settings().home)
    return the_lab()


def reclaim(lab: "Lab", was: "Space") -> tuple[dict[str, Any], list[Line]]:
    from agentlab.reports.narration import size
    from agentlab.store.postgres import embedded as reserve
    from agentlab.upkeep.pruning import sweep_files
    from agentlab.upkeep.space import BUSY, compact, space_of

    say("Giving the space back")
    swept, why, now = sweep_files(lab.database), compact(lab), space_of(lab)
    why = BUSY if swept is None else why
    reserve.set_aside(lab.settings.home)
    freed = max(was.total - now.total, 0)
    lines: list[Line] = [
        f"Freed {size(freed)}. The database now takes {size(now.database_bytes)}, and the "
        f"captures {size(now.capture_bytes)}."
    ]
    if why:
        later = f"To free the rest later: {command('db compact')}"
        lines.append(f"{why} {later}")
    return {"files": swept or 0, "freedBytes": freed, "space": now, "notCompacted": why}, lines


def _account(plan: "Sorted", verb: str) -> Iterator[Line]:
    yield f"{verb} {_amount(plan.going)}." if plan.going else "There is nothing to delete."
    yield from _by_kind(plan.going)
    by_reason = defaultdict(list)
    for lot, reason in plan.kept:
        by_reason[reason].append(lot)
    for reason, lots in by_reason.items():
        yield [("Kept: ", "yellow"), respelt(reason)]
        yield from _by_kind(lots)


def _amount(lots: Sequence["Lot"]) -> str:
    counts = {"run": sum(len(lot.run_ids) for lot in lots)}
    counts |= {kind: sum(lot.kind == kind for lot in lots) for kind in ("experiment", "capture")}
    return listed([counted(number, noun) for noun, number in counts.items() if number])


def _by_kind(lots: Sequence["Lot"]) -> Iterator[Line]:
    names = defaultdict(list)
    for lot in lots:
        if lot.kind == "capture":
            names["capture"].append(lot.id)
        elif lot.kind == "trial" and len(lot.run_ids) == 1:
            names["run"].append(lot.run_ids[0][:8])
        else:
            names[lot.kind].append(f"{lot.id[:8]} ({counted(len(lot.run_ids), 'run')})")
    for noun, each in names.items():
        yield f"  {noun}{'s' * (len(each) > 1)} {listed(each, most=6)}"


def _described(lot: "Lot") -> dict[str, Any]:
    from agentlab.core.instants import from_datetime

    used = from_datetime(lot.last_used)
    return {"kind": lot.kind, "id": lot.id, "lastUsedAt": used, "runIds": lot.run_ids}
