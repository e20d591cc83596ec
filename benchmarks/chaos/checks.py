"""What must hold after any fault. A check yields, for each thing it examines, None or a fault."""

import json
import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from sqlalchemy import select

from agentlab.experiments.saved import find_experiment, read_experiment
from agentlab.reports.verify import verify_records
from agentlab.store.runs import load_records, stored_run
from agentlab.store.tables import charges, grants, jobs, runs
from benchmarks.chaos.provider import Delivery, Heard
from benchmarks.chaos.remains import Remains


@dataclass(frozen=True)
class Testimony:
    """What was seen from outside the lab. `spared` are the processes that should be running."""

    heard: list[Heard]
    deliveries: list[Delivery] = field(default_factory=list)
    resumes: int = 0
    complaints: list[str] = field(default_factory=list)
    remains: Remains | None = None
    spared: list[int] = field(default_factory=list)


class Saved:
    """What the lab has, in a database with one experiment."""

    def __init__(self, connection, keyring):
        self.connection, self.keyring = connection, keyring

    def rows(self, table):
        return self.connection.execute(select(table)).all()

    @cached_property
    def runs(self):
        return {row.id: row for row in self.rows(runs)}

    @cached_property
    def experiment(self):
        return read_experiment(self.connection, find_experiment(self.connection, "latest"))

    @cached_property
    def records(self):
        return load_records(self.connection, list(map(stored_run, self.runs.values())))

    @cached_property
    def events(self):
        """By run and kind."""
        found = defaultdict(list)
        for record in self.records:
            for event in record.events:
                found[record.run.header.id, event.kind].append(json.loads(event.payload))
        return found

    @cached_property
    def replies(self):
        """The run and the call's number, by the nonce that the provider put in the reply."""
        return {
            each["text"]: (run, each["call"])
            for run in self.runs
            for each in self.events[run, "model_reply"]
        }

    def run_of(self, key):
        return self.replies.get(key, [key])[0]


def receipts_are_kept(saved, seen):
    """No acknowledged receipt is lost"""
    for each in [*seen.deliveries, *(one for heard in seen.heard for one in heard.deliveries)]:
        run = saved.run_of(each.key)
        if each.body.get("accepted"):
            kept = each.input in [event["answer"] for event in saved.events[run, "answer"]]
        else:
            receipts = [(event["input"], event["body"]) for event in saved.events[run, "receipt"]]
            kept = (each.input, each.body) in receipts
        yield None if kept else f"Run {run} lacks what the {each.witness} saw: {each.body}"


def runs_verify(saved, _seen):
    """Every finished run verifies"""
    finished = [each for each in saved.records if each.run.header.status != "running"]
    for record, run in zip(finished, verify_records(finished, saved.keyring).runs, strict=True):
        found = run.integrity.status, run.recheck.status
        yield None if found == ("verified", "reproduced") else f"{record.run.header.id}: {found}"


def nothing_stays_open(saved, _seen):
    """No run, job or reservation stays open"""
    for row in [*saved.runs.values(), *saved.rows(jobs)]:
        yield f"{row.id} is {row.status}" if row.status in ("queued", "running") else None
    for row in saved.rows(charges):
        yield f"Run {row.run_id} has a reservation" if row.state == "reserved" else None


def each_is_judged_once(saved, _seen):
    """Each planned run is judged exactly once"""
    for slot in range(len(saved.experiment.plan.slots)):
        judged = [each.judged for each in saved.experiment.slot_runs.get(slot, ())]
        yield None if judged[-1:] == [True] and sum(judged) == 1 else f"Slot {slot}: {judged}"


def no_agent_is_blamed(saved, _seen):
    """No fault is taken for an agent's failure"""
    for run in saved.runs.values():
        if run.agent_name != "constant":  # The others solve the case whenever they are let.
            blamed = run.verdict in ("fail", "tampered")
            yield f"Run {run.id}: {json.loads(run.result)['ending']}" if blamed else None


def no_call_is_repeated(saved, seen):
    """No model call is repeated unasked"""
    asked = 1 + seen.resumes
    begun = Counter(
        each.run.header.agent_name
        for tries in saved.experiment.slot_runs.values()
        for each in {each.round: each for each in tries if each.round <= asked}.values()
        if each.run
    )
    histories = Counter()
    for heard in seen.heard:
        history = heard.agent, *heard.earlier
        histories[history] += 1
        # A first call has no history, so each run that was asked for may make one.
        allowed = 1 if heard.earlier else begun[heard.agent]
        yield None if histories[history] <= allowed else f"{history} was asked again"


def ledger_is_whole(saved, seen):
    """The ledger has each request, as settled or unknown"""
    unclaimed = {(row.run_id, row.call, row.attempt): row for row in saved.rows(charges)}

    def first_call_of(heard):
        """Only its time ties a first call whose reply was lost to a run: the latest one before."""
        asked = [
            (datetime.fromisoformat(saved.events[run, "model_request"][0]["at"]).timestamp(), run)
            for (run, call, _), row in unclaimed.items()
            if (call, row.state, saved.runs[run].agent_name) == (1, "unknown", heard.agent)
        ]
        return max((each for each in asked if each[0] <= heard.at), default=(0, None))[1]

    for heard in sorted(seen.heard, key=lambda each: each.at):
        if heard.nonce in saved.replies:
            charge = unclaimed.pop((*saved.replies[heard.nonce], 1), None)
            right = charge and charge.state == "settled" and math.isclose(charge.usd, heard.usd)
        else:
            run = saved.run_of(heard.earlier[0]) if heard.earlier else first_call_of(heard)
            charge = unclaimed.pop((run, heard.call, 1), None)
            right = charge and charge.state == "unknown"
        yield None if right else f"Call {heard.call} of {heard.agent}, ${heard.usd}, has {charge}"
    for charge in unclaimed.values():
        if charge.state == "settled" and charge.usd:
            yield f"The provider never heard {charge}"


def no_grant_is_left(saved, _seen):
    """No agent's grant is left"""
    persons = {run.trial_id for run in saved.runs.values() if run.agent_kind == "person"}
    for grant in saved.rows(grants):
        if grant.trial_id not in persons:  # Theirs outlast a run, for `trial reset`.
            yield None if grant.revoked_at else f"Trial {grant.trial_id} is still granted"


def no_process_is_left(saved, seen):
    """No process is left"""
    yield from (None for run in saved.runs if saved.events[run, "launch"])
    for each in seen.remains.processes(seen.spared):
        yield f"Process {each.pid}: {' '.join(each.info['cmdline'] or ())[:200]}"


def no_container_is_left(saved, seen):
    """No container is left"""
    launches = (each for run in saved.runs for each in saved.events[run, "launch"])
    yield from (None for each in launches if each["isolated"])
    yield from (f"Container {each}" for each in seen.remains.containers())


def nothing_crashes(_saved, seen):
    """No service exits by itself or prints a traceback"""
    yield from (None for _ in seen.spared)
    yield from seen.complaints


OF_THE_RECORD = (
    receipts_are_kept,
    runs_verify,
    nothing_stays_open,
    each_is_judged_once,
    no_agent_is_blamed,
    no_call_is_repeated,
    ledger_is_whole,
    no_grant_is_left,
)
OF_THE_MACHINE = (no_process_is_left, no_container_is_left, nothing_crashes)
