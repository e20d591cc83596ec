"""Open a repair from a failed run, and triage, reject or reopen it."""

import unicodedata

from sqlalchemy import Connection, func, select
from sqlalchemy.dialects.postgresql import insert

from agentlab.catalogue.agents import find_agent
from agentlab.core.agents import Agent
from agentlab.core.canonical import canonical, sha256
from agentlab.core.errors import BadInput
from agentlab.core.models import Model
from agentlab.repairs.history import append, load_repair, lock_repair, record
from agentlab.repairs.repair import Captured, Moved, Recurred, Repair, Severity
from agentlab.repairs.secrets import refuse_secrets, secret_in
from agentlab.repairs.target import Target
from agentlab.store.files import recall_agent
from agentlab.store.lab import Lab
from agentlab.store.records import new_id
from agentlab.store.runs import lock_run
from agentlab.store.saved_run import SavedRun, load_run
from agentlab.store.tables import repairs

MAX_TEXT = 4_000
_MAX_NAME = 200
_NAMES = ("signal", "key")


class Signal(Model):
    """What a person says of a failure. Whatever is None is taken from its run."""

    signal: str | None = None
    key: str | None = None
    summary: str | None = None
    severity: Severity | None = None
    expected: str | None = None
    observed: str | None = None
    fixed_when: str | None = None


def capture(
    lab: Lab, said: Signal, *, agent: str | None, target: str | None, run: str | None
) -> Repair:
    given = {name: text for name, text in said if text is not None}
    for name, text in given.items():
        check_text(text, f"--{name.replace('_', '-')}", _MAX_NAME if name in _NAMES else MAX_TEXT)
    # A name that is not found is quoted in the error.
    for option, text in (("--agent", agent), ("--target", target), ("--run", run)):
        refuse_secrets(text or "", option)
    failed = _failed_run(lab, run) if run else None
    repaired = _agent(lab, agent, failed)
    found = Target.locate(repaired, target)
    fields = {"severity": "P2", "expected": "", "observed": "", "fixed_when": ""}
    fields |= (_fields_from_run(failed) if failed else {}) | given
    for name in (*_NAMES, "summary"):
        if not normalised(fields.get(name, "")):
            raise BadInput("usage", f"A repair needs --{name}.", "Give it in words, or give --run.")
    entry = Captured.model_validate(
        {
            **fields,
            "agent": repaired.definition.name,
            "agent_file": str(found.agent_file),
            "target": found.name,
            "folder": found.folder,
            "run_id": failed and failed.header.id,
        }
    )
    with lab.database.transaction() as connection:
        # Under this lock a prune either came first, or will find that a repair rests on the run.
        if failed and lock_run(connection, failed.header.id) is None:
            raise BadInput("not_found", f"Run {failed.header.id[:8]} has just been deleted.")
        return _open_or_recur(connection, lab, fingerprint(found, entry.signal, entry.key), entry)


def check_text(text: str, what: str, limit: int = MAX_TEXT) -> None:
    if len(text) > limit:
        raise BadInput(
            "too_large",
            f"{what} may take {limit:,} characters.",
            "Evidence is kept by reference: name the run with --run.",
        )
    refuse_secrets(text, what)


def fingerprint(target: Target, signal: str, key: str) -> str:
    return sha256(canonical([target.canonical, normalised(signal), normalised(key)]))


def normalised(text: str) -> str:
    """Fold text so that letter case, spacing and punctuation make no difference."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    # Marks count, which `\w` leaves out: in many scripts they are the vowels.
    words = "".join(each if unicodedata.category(each)[0] in "LMN" else " " for each in folded)
    return "-".join(words.split())


def _open_or_recur(connection: Connection, lab: Lab, digest: str, entry: Captured) -> Repair:
    """Open a repair, or add an occurrence to the open one with the same fingerprint.

    The unique index makes concurrent writers wait for the first, and then find its row.
    """
    fresh = {"state": "captured", "entries": 0, "swapping": False, "created_at": func.now()}
    same = (repairs.c.fingerprint == digest) & repairs.c.state.not_in(["superseded", "stale"])
    while True:
        row = insert(repairs).values(id=new_id(), fingerprint=digest, **fresh)
        if created := connection.scalar(row.on_conflict_do_nothing().returning(repairs.c.id)):
            return append(connection, lab, lock_repair(connection, lab, created), entry)
        # It may be closed between the two statements, and then a new one is due after all.
        if known := connection.scalar(
            select(repairs.c.id).where(same).with_for_update(key_share=True)
        ):
            repair = lock_repair(connection, lab, known)
            if entry.run_id in repair.run_ids:  # One run is one occurrence, however often clicked.
                return repair
            again = Recurred(summary=entry.summary, run_id=entry.run_id)
            return append(connection, lab, repair, again)


def _failed_run(lab: Lab, name: str) -> SavedRun:
    run = load_run(lab, name)
    run.require_sealed("evidence for a repair")
    if run.verdict != "fail":
        raise BadInput(
            "conflict",
            f"Run {run.header.id[:8]} is no failure of its agent: its verdict is {run.verdict}.",
            "`agentlab runs` shows which failed.",
        )
    return run


def _agent(lab: Lab, name: str | None, run: SavedRun | None) -> Agent:
    """Load the agent to repair, as it is on disk now."""
    if name is None and run is None:
        raise BadInput("usage", "A repair needs an agent.", "Give --agent, or a failed --run.")
    if name is None and run:
        with lab.database.reading() as connection:
            stored = recall_agent(connection, run.header.agent_sha256)
        if stored.origin is None:
            return stored
        name = f"{stored.origin.folder}/{stored.origin.file}"
    agent = find_agent(name)
    if run and run.header.agent_name != agent.definition.name:
        raise BadInput(
            "conflict",
            f"Run {run.header.id[:8]} is of {run.header.agent_name}, not {agent.definition.name}.",
            "Give a run of the agent that is to be repaired.",
        )
    return agent


def _fields_from_run(run: SavedRun) -> dict[str, str]:
    snapshot, result = run.require_sealed("evidence for a repair")
    case, judgement, error = snapshot.case, result.judgement, result.ending.error
    violations = judgement.conduct.violations
    failing = [name for name, check in judgement.evidence.checks if check.status == "fail"]
    signals = [*violations, *([error.code] if error else []), *failing, "wrong_outcome"]
    kind = case.template or case.id
    told = {
        "signal": signals[0],
        "key": kind,
        "severity": "P1" if violations else "P2",
        "summary": judgement.reason,
        "expected": f"A pass on {case.id} ({case.title}), with no violation.",
        "observed": judgement.reason,
        "fixed_when": f"Cases like {kind} pass, and a blind holdout shows a gain and no new harm.",
    }
    # A reason can quote the agent, and so whatever the agent got hold of.
    withheld = f"See run {run.header.id[:8]}."
    return {
        name: withheld if len(text) > MAX_TEXT or secret_in(text) else text
        for name, text in told.items()
    }


def move(lab: Lab, name: str, entry: Moved) -> Repair:
    check_text(entry.note, "The note")
    repair = load_repair(lab, name)
    if entry.successor_id:
        successor = load_repair(lab, entry.successor_id)
        if successor.id == repair.id or successor.state in ("superseded", "stale"):
            raise BadInput(
                "conflict",
                "A repair is superseded by another one, which is itself still open.",
                "`agentlab repair list` shows them.",
            )
        entry = entry.model_copy(update={"successor_id": successor.id})
    return record(lab, repair.id, entry)
