"""For each check, a fault that it must catch. Each gives the testimony to examine it with."""

import subprocess
import sys
from dataclasses import replace

from sqlalchemy import delete, select, update

from agentlab.store.tables import attempts, charges, events, grants, jobs, runs
from benchmarks.chaos import checks
from tests.support.images import docker

_SLEEP = ("-c", "import time; time.sleep(60)")


def _a_passed_run(saved):
    passed = select(runs).where(runs.c.verdict == "pass", runs.c.id.in_(select(charges.c.run_id)))
    return saved.connection.execute(passed.limit(1)).one()


def _delete_receipts(saved, seen, _undo):
    these = (events.c.run_id == _a_passed_run(saved).id) & (events.c.kind == "receipt")
    saved.connection.execute(delete(events).where(these))
    return seen


def _reopen_a_job(saved, seen, _undo):
    this = jobs.c.run_id == _a_passed_run(saved).id
    saved.connection.execute(update(jobs).where(this).values(status="running"))
    return seen


def _judge_a_slot_twice(saved, seen, _undo):
    this = attempts.c.run_id == _a_passed_run(saved).id
    moved = {"slot": (attempts.c.slot + 1) % 2, "round": 10_000}
    saved.connection.execute(update(attempts).where(this).values(moved))
    return seen


def _fail_a_run(saved, seen, _undo):
    this = runs.c.id == _a_passed_run(saved).id
    saved.connection.execute(update(runs).where(this).values(verdict="fail"))
    return seen


def _ask_again(_saved, seen, _undo):
    again = replace(next(each for each in seen.heard if each.earlier), nonce="again")
    return replace(seen, heard=[*seen.heard, again])


def _delete_a_charge(saved, seen, _undo):
    this = (charges.c.run_id == _a_passed_run(saved).id) & (charges.c.call == 1)
    saved.connection.execute(delete(charges).where(this))
    return seen


def _restore_a_grant(saved, seen, _undo):
    this = grants.c.trial_id == _a_passed_run(saved).trial_id
    saved.connection.execute(update(grants).where(this).values(revoked_at=None))
    return seen


def _start_a_process(_saved, seen, undo):
    process = subprocess.Popen([sys.executable, *_SLEEP, seen.remains.mark], cwd="/")
    undo.enter_context(process)
    undo.callback(process.kill)
    return seen


def _create_a_container(_saved, seen, undo):
    made = docker("create", "--network=none", seen.remains.image, "python3", *_SLEEP)
    undo.callback(docker, "rm", made.stdout.strip())
    return seen


def _complain(_saved, seen, _undo):
    return replace(seen, complaints=[*seen.complaints, "Traceback"])


PLANTS = {
    checks.receipts_are_kept: _delete_receipts,
    checks.runs_verify: _fail_a_run,
    checks.nothing_stays_open: _reopen_a_job,
    checks.each_is_judged_once: _judge_a_slot_twice,
    checks.no_agent_is_blamed: _fail_a_run,
    checks.no_call_is_repeated: _ask_again,
    checks.ledger_is_whole: _delete_a_charge,
    checks.no_grant_is_left: _restore_a_grant,
    checks.no_process_is_left: _start_a_process,
    checks.no_container_is_left: _create_a_container,
    checks.nothing_crashes: _complain,
}
