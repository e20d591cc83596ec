"""Check again, from the sealed runs, that a candidate earned its hold for review."""

import math
from dataclasses import dataclass
from pathlib import Path

from agentlab.core.canonical import sha256
from agentlab.core.errors import BadInput, Refused, Tampered
from agentlab.core.phrases import listed
from agentlab.repairs.evaluation import Protocol, evaluate
from agentlab.repairs.findings import Evaluation, Manifest
from agentlab.repairs.material import Material, load_material
from agentlab.repairs.repair import Frozen, Proposed, Repair
from agentlab.repairs.target import Target
from agentlab.store.files import get_agent, get_file
from agentlab.store.lab import Lab

_AGAIN = "Validate the repair again; an accepted one must first be rejected and reopened."


@dataclass(frozen=True)
class Evidence:
    candidate: Proposed
    manifest: Manifest
    evaluation: Evaluation
    before: bytes
    after: bytes


def check_evidence(lab: Lab, repair: Repair, candidate_sha256: str) -> Evidence:
    """Check a held candidate's history, its controls, the seal of every run, and the gate."""
    repair.require_trusted()
    held = repair.holding(candidate_sha256)
    if held is None or held.evaluation is None:
        raise Refused("not_held", f"Candidate {candidate_sha256[:8]} is not held for review.")
    frozen, manifest, claimed = held.frozen, held.frozen.manifest, held.evaluation
    if (
        manifest.repair_id != repair.id
        or manifest.secret_sha256 != sha256(frozen.secret.encode())
        or candidate_sha256 not in repair.candidates
    ):
        raise Tampered("seal_mismatch", "The evaluation is not of a try at this repair.", _AGAIN)
    material = check_controls(frozen)
    with lab.database.reading() as connection:
        entrants = [manifest.baseline, *manifest.candidates]
        agents = [get_agent(connection, each.agent_sha256) for each in entrants]
        before = get_file(connection, manifest.baseline.sha256)
        after = get_file(connection, candidate_sha256)
    if before == after:
        raise Refused("no_change", "The candidate is the same as what it would replace.")
    found = evaluate(lab, Protocol(frozen, material, agents))
    if not _agree(found.model_dump(), claimed.model_dump()):
        raise Tampered("seal_mismatch", "The evaluation is not what its runs give.", _AGAIN)
    return Evidence(repair.candidates[candidate_sha256], manifest, claimed, before, after)


def check_controls(frozen: Frozen) -> Material:
    then = frozen.manifest.controls
    try:
        material = load_material(then.suite, Path(frozen.cases_folder))
    except BadInput as error:
        raise Tampered(
            "control_changed", f"The suite {then.suite} no longer loads. {error.message}", _AGAIN
        ) from None
    now = material.controls()
    changed = [
        name for name in then.cases | now.cases if then.cases.get(name) != now.cases.get(name)
    ]
    if now != then:
        what = f"the case {listed(changed)}" if changed else "the lab's evaluators"
        raise Tampered("control_changed", f"A control changed after it was frozen: {what}.", _AGAIN)
    return material


def check_unedited(target: Target, evidence: Evidence) -> None:
    """Check that the swap would make exactly the agent that was evaluated."""
    manifest = evidence.manifest
    if sha256(target.read()) != manifest.baseline.sha256:
        raise Refused(
            "target_changed", f"{target.shown} was edited after it was evaluated.", _AGAIN
        )
    baseline = target.baseline()
    if baseline.ref.sha256 != manifest.baseline.agent_sha256:
        raise Refused(
            "agent_changed",
            f"Another file of {baseline.definition.name} was edited after it was evaluated.",
            _AGAIN,
        )
    [entrant] = [each for each in manifest.candidates if each.sha256 == evidence.candidate.sha256]
    if target.applied(baseline, evidence.after).ref.sha256 != entrant.agent_sha256:
        raise Tampered("seal_mismatch", "The candidate is not the agent that was evaluated.")


def _agree(one: object, other: object) -> bool:
    """Compare two values, ignoring a float's last digits, which differ between Python versions."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_agree(one[key], other[key]) for key in one)
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(_agree, one, other))
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, abs_tol=1e-12)
    return one == other
