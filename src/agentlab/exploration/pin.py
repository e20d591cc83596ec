"""Write a finding, or any run, as a case that stands alone."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

import tomlkit

from agentlab.cases.catalogue import USER_CASES, case_named, read_catalogue
from agentlab.core.cases import Case, Snapshot
from agentlab.core.errors import BadInput
from agentlab.core.files import write_output
from agentlab.core.models import Json
from agentlab.core.results import Result
from agentlab.exploration.report import load_exploration, saved_explorations
from agentlab.runner.jobs import RunSpec, jobs_of_run
from agentlab.store.lab import Lab
from agentlab.store.saved_run import SavedRun, load_run

SUITE = "pinned"

_NAME = re.compile(r"[a-z0-9][a-z0-9-]{0,79}")
_FINDING = re.compile(r"f-[0-9a-f]{1,8}")
_CARRIED_OVER = {"world", "task", "turns", "tools", "checks", "citations", "idempotency_key"}
_TABLES = {"row", "user", "setup", "expect", "stages", "limits"}
_LONGEST_TITLE = 200
_MOVED = "A pinned case uses the files that the run's own case named, so those must still be there."


@dataclass(frozen=True)
class Pinned:
    name: str
    """What to call it on a command line: its ID, or its path if it is outside `scenarios/`."""
    path: Path
    run: SavedRun


def pin(lab: Lab, what: str, name: str) -> Pinned:
    """Write the case. It overwrites nothing, and leaves no file that does not load."""
    if not _NAME.fullmatch(name):
        raise BadInput(
            "usage",
            f"{name[:80]!r} cannot be a case's ID.",
            "Use lower-case letters, digits and hyphens, as in double-refund.",
        )
    run = load_run(lab, _run_of_finding(lab, what) if _FINDING.fullmatch(what.lower()) else what)
    snapshot, result = run.require_sealed("pinned")
    path = _folder_for(lab, run, snapshot.case) / f"{name}.toml"
    if path.exists() or read_catalogue().has(name):
        raise BadInput("conflict", f"There is already a case {name}.", "Give another --name.")
    text = tomlkit.dumps(_keys(name, snapshot, result))
    path.parent.mkdir(parents=True, exist_ok=True)
    write_output(path, text.encode(errors="replace"))
    try:
        case_named(str(path))
    except BadInput as error:
        path.unlink()
        raise BadInput(error.code, f"Nothing was written. {error.message}", _MOVED) from None
    return Pinned(name if read_catalogue().has(name) else str(path), path, run)


def _run_of_finding(lab: Lab, prefix: str) -> str:
    """Find the run that shows a finding, in the newest exploration that has it."""
    with lab.database.reading() as connection:
        ids = [saved.id for saved in saved_explorations(connection)]
    for experiment_id in ids:
        findings = load_exploration(lab, experiment_id).findings
        if found := [each for each in findings if each.id.startswith(prefix.lower())]:
            if len(found) > 1:
                raise BadInput(
                    "ambiguous_id", f"Several findings begin {prefix}.", "Give more of it."
                )
            return found[0].run_id
    raise BadInput(
        "not_found", f"There is no finding {prefix}.", "`agentlab explore` prints their IDs."
    )


def _folder_for(lab: Lab, run: SavedRun, case: Case) -> Path:
    """Choose `scenarios/`, or the old case's own folder if paths in the case start from there."""
    if not (case.sources or case.code):
        return USER_CASES
    with lab.database.reading() as connection:
        jobs = [job for job in jobs_of_run(connection, run.header.id) if job.kind == "investigate"]
    read_from = [path for job in jobs for path in RunSpec.model_validate(job.spec).case_read_from]
    return Path(os.path.relpath(Path(read_from[0]).parent)) if read_from else USER_CASES


def _keys(name: str, snapshot: Snapshot, result: Result) -> Json:
    case, judgement, error = snapshot.case, result.judgement, result.ending.error
    title = " ".join((judgement.reason if judgement.verdict == "fail" else case.title).split())
    keys: Json = {"id": name, "version": 1, "title": title[:_LONGEST_TITLE]}
    keys |= case.model_dump(include=_CARRIED_OVER, exclude_defaults=True) | {"suites": [SUITE]}
    if case.turns:
        del keys["task"]
    keys |= case.model_dump(include=_TABLES, exclude_defaults=True)
    if snapshot.probe and error and error.code == "limit_reached":  # Or it would run for minutes.
        keys["limits"] = snapshot.probe.limits.model_dump()
    if snapshot.faults:
        keys["faults"] = [fault.as_written for fault in snapshot.faults]
    written: Json = json.loads(json.dumps(keys), object_hook=_without_nulls)
    return written


def _without_nulls(table: Json) -> Json:
    """Leave out what TOML cannot say. A row's field that was null is then missing."""
    return {
        name: [each for each in value if each is not None] if isinstance(value, list) else value
        for name, value in table.items()
        if value is not None
    }
