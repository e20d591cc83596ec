"""From what a person asked to delete, by age or by name, to whole lots."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from sqlalchemy import Connection, select

from agentlab.captures.library import Library
from agentlab.contracts.captures import CAPTURE_ID
from agentlab.contracts.errors import BadInput
from agentlab.contracts.phrases import counted
from agentlab.store.runs import find_id, find_run
from agentlab.store.tables import attempts, experiments, runs, trials
from agentlab.upkeep.lots import Lot, capture_lots, experiment_lots, trial_lots

_UNITS = {"s": "seconds", "h": "hours", "d": "days", "w": "weeks"}
_NOUNS = {"run": runs.c.id, "experiment": experiments.c.id, "trial": trials.c.id}


def cutoff(age: str) -> datetime:
    """`m` is left out: it could mean minutes or months, and the wrong guess deletes everything."""
    if found := re.fullmatch(r"([0-9]{1,9}) ?([shdw])", age.strip().lower()):
        with suppress(OverflowError):
            return datetime.now(UTC) - timedelta(**{_UNITS[found[2]]: int(found[1])})
    raise BadInput(
        "usage",
        f"{age[:40]!r} is not an age.",
        "Give a whole number of seconds, hours, days or weeks, such as 12h, 30d or 8w.",
    )


def older_than(connection: Connection, library: Library, before: datetime) -> list[Lot]:
    lots = [*experiment_lots(connection), *trial_lots(connection), *capture_lots(library.home)]
    return [lot for lot in lots if lot.last_used < before]


def named(connection: Connection, library: Library, names: Sequence[str]) -> list[Lot]:
    """A name that stands for part of a lot is refused, so that no more goes than was named."""
    captures = {name for name in names if re.fullmatch(CAPTURE_ID, name)}
    for name in captures:
        if library.shelf_of(name) == "bundled":
            raise BadInput("conflict", f"Capture {name} comes with the lab, and cannot be deleted.")
    ids: dict[str, set[str]] = {noun: set() for noun in _NOUNS}
    for noun, found in (_find(connection, name) for name in names if name not in captures):
        ids[noun].add(found)
    asked = runs.c.id.in_(ids["run"]) | runs.c.trial_id.in_(ids["trial"])
    owners = select(attempts.c.experiment_id).join(runs, runs.c.id == attempts.c.run_id)
    whole = experiments.c.id.in_(ids["experiment"]) | experiments.c.id.in_(owners.where(asked))
    chains = runs.c.trial_id.in_(connection.scalars(select(runs.c.trial_id).where(asked)).all())
    lots = [*experiment_lots(connection, whole), *trial_lots(connection, chains)]
    for lot in lots:
        if lot.id not in ids[lot.kind] and not ids["run"].issuperset(lot.run_ids):
            raise _only_a_part(lot)
    return [*lots, *(lot for lot in capture_lots(library.home) if lot.id in captures)]


def _find(connection: Connection, name: str) -> tuple[str, str]:
    if name.strip().lower() == "latest":
        return "run", find_run(connection, name)
    matches = []
    for noun, column in _NOUNS.items():
        try:
            matches.append((noun, find_id(connection, column, name, noun=noun, listing="")))
        except BadInput as error:
            if error.code != "not_found":
                raise
    if len(matches) > 1:
        raise BadInput("ambiguous_id", f"Several IDs begin {name}.", "Give more of it.")
    if not matches:
        raise BadInput(
            "not_found",
            f"There is no run, experiment, trial or capture {name[:40]!r}.",
            "See `agentlab runs`, `agentlab experiment list` and `agentlab capture list`.",
        )
    return matches[0]


def _only_a_part(lot: Lot) -> BadInput:
    why = "whose results would change" if lot.kind == "experiment" else "which follow each other"
    return BadInput(
        "conflict",
        f"That is among the {counted(len(lot.run_ids), 'run')} of {lot.kind} {lot.id[:8]}, {why}.",
        f"To delete them all, name the {lot.kind}: `agentlab prune {lot.id[:8]}`.",
    )
