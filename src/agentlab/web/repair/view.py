"""What a repair's page shows."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sqlalchemy import Connection, select

from agentlab.catalogue.agents import find_agent
from agentlab.core.errors import Exit, LabError, Tampered
from agentlab.core.models import Json
from agentlab.core.phrases import counted
from agentlab.experiments import wording
from agentlab.experiments.saved import Progress, experiment_exists, experiment_of, progress_of
from agentlab.repairs.drift import inspect
from agentlab.repairs.history import validation_lock
from agentlab.repairs.repair import Repair
from agentlab.repairs.report import RepairReport, report, without_folders
from agentlab.repairs.target import Target, text_of
from agentlab.store.files import fetch_files, get_file, recall_agent
from agentlab.store.lab import Lab
from agentlab.store.locks import is_held
from agentlab.store.runs import UNDECIDED
from agentlab.store.saved_run import SavedRun
from agentlab.store.tables import experiments
from agentlab.web.version_diff import PartDiff, part_diff


@dataclass(frozen=True)
class Activity:
    stage: Literal["validation", "holdout"]
    progress: Progress


def being_validated(connection: Connection, repair_id: str) -> bool:
    return is_held(connection, validation_lock(repair_id))


def activity_of(connection: Connection, repair: Repair) -> Activity | None:
    last = repair.tries[-1] if repair.tries and repair.state == "validating" else None
    if last is None or last.evaluation or not being_validated(connection, repair.id):
        return None
    frozen = last.frozen
    begun = select(experiments).where(
        experiments.c.id.in_([frozen.validation_id, frozen.holdout_id])
    )
    plans = {row.id: experiment_of(row).plan for row in connection.execute(begun)}
    now = frozen.holdout_id if frozen.holdout_id in plans else frozen.validation_id
    progress = progress_of(connection, now, plans.get(now))
    return Activity("holdout" if now == frozen.holdout_id else "validation", progress)


@dataclass(frozen=True)
class Standing:
    tone: Literal["good", "bad", "warn", "busy", "waiting", "idle"]
    label: str
    sentence: str


TAMPERED = Standing("bad", "Tampered", "The record was changed, so its verdict no longer counts.")
OUT_OF_DATE = Standing(
    "warn",
    "Out of date",
    "A candidate passed the gate, but what it was tried on has changed since.",
)


def standing_of(repair: RepairReport, activity: Activity | None) -> Standing:
    if repair.integrity.broken:
        return TAMPERED
    target, decision = repair.target, repair.approval and repair.approval.decision
    if repair.swapping:
        why = f"A swap of {target} has begun. If it was cut off, the next command settles it."
        return Standing("warn", "Being swapped", why)
    if decision and repair.state in ("accepted", "promoted"):
        name, who = repair.candidate(decision.after_sha256).name, decision.reviewer
        if repair.state == "accepted":
            why = f"{who} signed for {name}. {target} is unchanged until it is promoted."
            return Standing("good", "Accepted", why)
        return Standing("good", "Promoted", f"{name} replaced {target}. {who} signed for it.")
    if repair.state == "captured":
        why = "The failure is on record. Nobody has yet decided that it is worth repairing."
        return Standing("waiting", "Captured", why)
    if repair.state in ("triaged", "validating"):
        return _under_way(repair, activity)
    if any(each.kind == "rolled_back" for each in repair.history):
        why = f"{target} was restored to the bytes that it had before the promotion."
        return Standing("idle", "Rolled back", why)
    closing = next(each for each in reversed(repair.history) if each.kind == repair.state)
    return Standing("idle", repair.state.capitalize(), f"{closing.summary} No file was changed.")


def _under_way(repair: RepairReport, activity: Activity | None) -> Standing:
    last = repair.attempts[-1] if repair.attempts and repair.state == "validating" else None
    waiting = sum(each.verdict is None for each in repair.candidates)
    if last and activity:
        who = counted(len(last.manifest.candidates), "candidate")
        what = {
            "validation": f"{who} against the baseline on the validation split",
            "holdout": "the best candidate against the baseline on a blind holdout",
        }
        why = f"Try {last.manifest.number} is running {what[activity.stage]}."
        return Standing("busy", "Validating", why)
    if repair.held:
        name = repair.candidate(repair.held[0]).name
        why = f"{name} passed the gate on a blind holdout. Nothing changes until a person signs."
        return Standing("good", "Held for review", why)
    if last and (last.evaluation is None or last.evaluation.problem):
        problem = last.evaluation.problem if last.evaluation else "Its command was stopped."
        why = f"Try {last.manifest.number} did not finish. {problem}"
        if last.evaluation and last.evaluation.tampered:
            return Standing("bad", "Stopped for tampering", why)
        return Standing("warn", "Cut short", why)
    if waiting:
        why = f"{counted(waiting, 'candidate')} for {repair.target}, not yet judged."
        return Standing("waiting", "Ready to validate", why)
    if repair.candidates:
        why = f"Every candidate was rejected, and {repair.target} is unchanged."
        return Standing("bad", "No acceptable repair", why)
    why = f"It is worth repairing, and nobody has yet proposed a change to {repair.target}."
    return Standing("waiting", "Needs a candidate", why)


# Cases move on after a promotion, and so does the target once a repair is closed.
_DRIFT_MATTERS = {
    "Target": ("validating", "accepted", "promoted"),
    "Controls": ("validating", "accepted"),
}
# Signing or promoting would be refused, so the page must not suggest either.
_AFTER_DRIFT = {"validating": "validate", "accepted": "reject"}


def repair_values(lab: Lab, repair: Repair) -> Json:
    shown = report(repair)
    alarms = [repair.integrity.reason] if repair.integrity.broken else []
    with lab.database.reading() as connection:
        activity = activity_of(connection, repair)
        experiments = _experiments(connection, repair)
        try:
            diffs = _diffs(connection, repair, shown.target)
        except Tampered as error:
            diffs = {}
            alarms.append(error.message)
    drift = []
    # Inspecting reads every run again, which is too much for each second of a running try.
    for found in [] if alarms or activity else inspect(lab, repair):
        if found.exit_code == Exit.TAMPERED:
            alarms.append(without_folders(found.detail, repair))
        elif not found.ok and repair.state in _DRIFT_MATTERS.get(found.name, ()):
            drift.append(without_folders(found.detail, repair))
    standing, command = standing_of(shown, activity), shown.next_command
    if drift and repair.held and repair.state in _AFTER_DRIFT:
        standing, command = OUT_OF_DATE, f"repair {_AFTER_DRIFT[repair.state]} {repair.id[:8]}"
    return {
        "repair": shown,
        "standing": TAMPERED if alarms else standing,
        "next_command": None if alarms else command,
        "activity": activity,
        "alarms": alarms,
        "drift": drift,
        "diffs": diffs,
        "holding": {
            name: by.frozen.manifest.number for name in repair.held if (by := repair.holding(name))
        },
        "experiments": experiments,
        "blind": repair.state in UNDECIDED,
        "settled": bool(alarms) or repair.state in ("superseded", "stale"),
        "wording": wording,
        "can_launch": lab.settings.local_execution,
    }


def _experiments(connection: Connection, repair: Repair) -> dict[int, dict[str, str]]:
    """Return the experiments that can be opened, by try and stage."""
    found = {}
    for each in repair.tries:
        stages = {"validation": each.frozen.validation_id}
        if repair.state not in UNDECIDED:
            stages["holdout"] = each.frozen.holdout_id
        found[each.frozen.manifest.number] = {
            stage: name for stage, name in stages.items() if experiment_exists(connection, name)
        }
    return found


def _diffs(connection: Connection, repair: Repair, target: str) -> dict[str, PartDiff]:
    """Diff each candidate against the bytes that it was last tried against, which are signed."""
    before = {name: each.replaces_sha256 for name, each in repair.candidates.items()}
    for each in repair.tries:
        manifest = each.frozen.manifest
        if each.evaluation:
            before |= {r.sha256: manifest.baseline.sha256 for r in each.evaluation.rulings}
    return {
        name: part_diff(target, *(text_of(get_file(connection, d)) for d in (before[name], name)))
        for name, each in repair.candidates.items()
        if not each.refused or fetch_files(connection, [name])  # One with a secret is not kept.
    }


def repairable_file(lab: Lab, run: SavedRun) -> str | None:
    """Name the file that a repair would target, if the agent failed and still has one."""
    if run.verdict != "fail" or run.integrity.status != "verified":
        return None
    try:
        with lab.database.reading() as connection:
            origin = recall_agent(connection, run.header.agent_sha256).origin
        if origin is None:
            return None
        agent = find_agent(str(Path(origin.folder, origin.file)))
        same = agent.definition.name == run.header.agent_name
        return Target.locate(agent, None).shown if same else None
    except LabError:
        return None
