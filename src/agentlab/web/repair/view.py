"""What a repair's page shows."""

from sqlalchemy import Connection

from agentlab.contracts.errors import Exit, Tampered
from agentlab.contracts.models import Json
from agentlab.experiments import wording
from agentlab.experiments.saved import experiment_exists
from agentlab.repairs.drift import inspect
from agentlab.repairs.repair import Repair
from agentlab.repairs.report import pathless, report
from agentlab.repairs.target import text_of
from agentlab.runs.lab import Lab
from agentlab.store.blind import UNDECIDED
from agentlab.store.files import fetch_files, get_file
from agentlab.web.experiment.diff import PartDiff, part_diff
from agentlab.web.repair.activity import activity_of
from agentlab.web.repair.standing import OUT_OF_DATE, TAMPERED, standing_of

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
            alarms.append(pathless(found.detail, repair))
        elif not found.ok and repair.state in _DRIFT_MATTERS.get(found.name, ()):
            drift.append(pathless(found.detail, repair))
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
    """By try and stage, those that can be opened."""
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
    """Each is against the bytes that it was last tried against, since those are what is signed."""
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
