"""Choose data to delete, by age or by name, in the groups that must be deleted together."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, exists, func, select

from agentlab.captures.library import Library
from agentlab.core.captures import CAPTURE_ID
from agentlab.core.errors import BadInput
from agentlab.core.phrases import counted
from agentlab.store.runs import find_id, find_run
from agentlab.store.tables import attempts, experiments, jobs, runs, trials

Kind = Literal["experiment", "trial", "capture"]

_IN_AN_EXPERIMENT = exists().where(attempts.c.run_id == runs.c.id)
_ENDED = func.max(func.coalesce(runs.c.finished_at, runs.c.started_at))
_JOB_WITHOUT_RUN = ~exists().where(runs.c.id == jobs.c.run_id) & jobs.c.experiment_id.is_(None)


@dataclass(frozen=True)
class DeletionGroup:
    """An experiment with its runs and its ledger, a trial with its runs, or a capture.

    A run that is in no experiment is a trial's only run, or one of its chain.
    """

    kind: Kind
    id: str
    last_used: datetime
    run_ids: tuple[str, ...] = ()


def experiment_groups(
    connection: Connection, *conditions: ColumnElement[bool]
) -> list[DeletionGroup]:
    started = func.array_remove(func.array_agg(runs.c.id), None)
    query = (
        select(experiments.c.id, func.greatest(experiments.c.created_at, _ENDED), started)
        .select_from(experiments)
        .outerjoin(attempts, attempts.c.experiment_id == experiments.c.id)
        .outerjoin(runs, runs.c.id == attempts.c.run_id)
        .where(*conditions)
        .group_by(experiments.c.id)
    )
    return _groups(connection, "experiment", query)


def trial_groups(connection: Connection, *conditions: ColumnElement[bool]) -> list[DeletionGroup]:
    query = (
        select(runs.c.trial_id, _ENDED, func.array_agg(runs.c.id))
        .where(~_IN_AN_EXPERIMENT, *conditions)
        .group_by(runs.c.trial_id)
    )
    return _groups(connection, "trial", query)


def capture_groups(home: Path) -> list[DeletionGroup]:
    """List the lab's own captures, each as old as its ID says. Bundled ones are left out."""
    names = sorted(each.name for each in home.glob("*") if re.fullmatch(CAPTURE_ID, each.name))
    return [DeletionGroup("capture", name, _made_at(home / name)) for name in names]


def jobs_without_runs(before: datetime) -> ColumnElement[bool]:
    """Select old recordings and jobs that never started a run, which are in no group."""
    ended = jobs.c.status.not_in(["queued", "running"])
    return ended & _JOB_WITHOUT_RUN & (jobs.c.created_at < before)


def _groups(connection: Connection, kind: Kind, query: Any) -> list[DeletionGroup]:
    found = [
        DeletionGroup(kind, name, at, tuple(sorted(ids)))
        for name, at, ids in connection.execute(query)
    ]
    return sorted(found, key=lambda group: (group.last_used, group.id))


def _made_at(folder: Path) -> datetime:
    try:
        return datetime.strptime(folder.name[:16], "%Y%m%dT%H%M%S%z")
    except ValueError:
        return datetime.fromtimestamp(os.lstat(folder).st_mtime, UTC)


_UNITS = {"s": "seconds", "h": "hours", "d": "days", "w": "weeks"}
_NOUNS = {"run": runs.c.id, "experiment": experiments.c.id, "trial": trials.c.id}


def cutoff(age: str) -> datetime:
    """Turn an age such as 30d into a time.

    `m` is refused: it could mean minutes or months, and the wrong guess deletes everything.
    """
    if found := re.fullmatch(r"([0-9]{1,9}) ?([shdw])", age.strip().lower()):
        with suppress(OverflowError):
            return datetime.now(UTC) - timedelta(**{_UNITS[found[2]]: int(found[1])})
    raise BadInput(
        "usage",
        f"{age[:40]!r} is not an age.",
        "Give a whole number of seconds, hours, days or weeks, such as 12h, 30d or 8w.",
    )


def older_than(connection: Connection, library: Library, before: datetime) -> list[DeletionGroup]:
    groups = [
        *experiment_groups(connection),
        *trial_groups(connection),
        *capture_groups(library.home),
    ]
    return [group for group in groups if group.last_used < before]


def named(connection: Connection, library: Library, names: Sequence[str]) -> list[DeletionGroup]:
    """Return the named groups.

    Naming part of a group is refused, so no more goes than was named.
    """
    captures = {name for name in names if re.fullmatch(CAPTURE_ID, name)}
    for name in captures:
        if library.location_of(name) == "bundled":
            raise BadInput("conflict", f"Capture {name} comes with the lab, and cannot be deleted.")
    ids: dict[str, set[str]] = {noun: set() for noun in _NOUNS}
    for noun, found in (_find(connection, name) for name in names if name not in captures):
        ids[noun].add(found)
    asked = runs.c.id.in_(ids["run"]) | runs.c.trial_id.in_(ids["trial"])
    owners = select(attempts.c.experiment_id).join(runs, runs.c.id == attempts.c.run_id)
    whole = experiments.c.id.in_(ids["experiment"]) | experiments.c.id.in_(owners.where(asked))
    chains = runs.c.trial_id.in_(connection.scalars(select(runs.c.trial_id).where(asked)).all())
    groups = [*experiment_groups(connection, whole), *trial_groups(connection, chains)]
    for group in groups:
        if group.id not in ids[group.kind] and not ids["run"].issuperset(group.run_ids):
            raise _only_a_part(group)
    return [*groups, *(group for group in capture_groups(library.home) if group.id in captures)]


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


def _only_a_part(group: DeletionGroup) -> BadInput:
    why = "whose results would change" if group.kind == "experiment" else "which follow each other"
    return BadInput(
        "conflict",
        f"That is among the {counted(len(group.run_ids), 'run')} "
        f"of {group.kind} {group.id[:8]}, {why}.",
        f"To delete them all, name the {group.kind}: `agentlab prune {group.id[:8]}`.",
    )
