"""The rules that keep data from being pruned, each with its reason."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import ARRAY, Connection, Text, any_, exists, func, literal, select, union

from agentlab.captures.recording.recovery import markers_left
from agentlab.cases.catalogue import USER_CASES
from agentlab.core.captures import CAPTURE_ID
from agentlab.core.files import toml_files
from agentlab.core.settings import Settings
from agentlab.experiments.stability import failures_to_keep
from agentlab.runner.jobs import ACTIVE
from agentlab.store.lab import Lab
from agentlab.store.tables import experiments, files, jobs, repair_grounds, runs
from agentlab.upkeep.deletion_groups import DeletionGroup

_OPEN = "Its run is open. If nobody works in it, `agentlab trial clean --abandon` removes it."
_BUSY = "It has a job waiting or running."
_ENDS_A_STREAK = (
    "Without its failure, earlier passes would count towards stability. Delete those with it."
)


def among(column: Any, ids: Sequence[str]) -> Any:
    """Match a column against many IDs with one parameter. A statement may have only 65,535."""
    return column == any_(literal(list(ids), ARRAY(Text)))


def any_job_running(connection: Connection) -> bool:
    return bool(connection.scalar(select(exists().where(jobs.c.status == "running"))))


def retained_rows(
    connection: Connection, lab: Lab, groups: Sequence[DeletionGroup]
) -> dict[str, str]:
    """Return why each experiment or trial must stay, by ID."""
    still_open = select(runs.c.id).where(runs.c.status == "running")
    reasons = dict.fromkeys(connection.scalars(still_open), _OPEN)
    for row in connection.execute(select(jobs.c.run_id, jobs.c.experiment_id).where(ACTIVE)):
        reasons |= dict.fromkeys(row, _BUSY)
    for repair_id, name in connection.execute(select(repair_grounds)):
        reasons[name] = f"Repair {repair_id[:8]} rests on it."
    retained = {}
    for group in groups:
        if name := next(filter(reasons.__contains__, (group.id, *group.run_ids)), None):
            retained[group.id] = reasons[name]
    going = {group.id for group in groups if group.kind == "experiment"} - retained.keys()
    return retained | dict.fromkeys(failures_to_keep(connection, lab, going), _ENDS_A_STREAK)


def retained_captures(
    connection: Connection, settings: Settings, going: Sequence[DeletionGroup] = ()
) -> dict[str, str]:
    """Return why each capture must stay, by ID, once the groups in `going` are deleted."""
    retained = {name: f"{path} names it, and has no copy." for name, path in _named_by_cases()}
    gone_runs = [run_id for group in going for run_id in group.run_ids]
    staying = ~among(experiments.c.id, [group.id for group in going])
    to_run = union(
        select(func.hashes_in(experiments.c.plan)).where(staying),
        select(func.hashes_in(jobs.c.spec)).where(ACTIVE),
    )
    text = func.encode(files.c.content, "escape")
    mentioned = select(func.regexp_matches(text, CAPTURE_ID, "g")).where(files.c.sha256.in_(to_run))
    for (name,) in connection.scalars(mentioned.distinct()):
        retained[name] = "An experiment that stays, or a waiting job, has a case on it."
    made_on = select(runs.c.capture_id, func.min(runs.c.id)).where(~among(runs.c.id, gone_runs))
    for name, run_id in connection.execute(made_on.group_by(runs.c.capture_id)):
        retained[name] = f"Run {run_id[:8]} stays, and was made on it."
    for marker in markers_left(settings):
        retained[marker.capture_id] = "It is being recorded, or awaits `agentlab capture recover`."
    return retained


def _named_by_cases() -> Iterator[tuple[str, str]]:
    """Find captures in the text of case files, since a broken case still needs its own."""
    for path in filter(os.path.isfile, toml_files(USER_CASES)):
        for name in re.findall(CAPTURE_ID, path.read_bytes().replace(b"\0", b"").decode("latin-1")):
            if not (path.parent / name).is_dir():
                yield name, str(path)
