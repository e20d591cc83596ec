"""One experiment in which a worker is killed, one is cut off, and one is cut off while frozen."""

import time

from sqlalchemy import func, select, text

from agentlab.runner.jobs import ACTIVE
from agentlab.store.tables import charges, events, grants, jobs, runs, trials
from benchmarks.chaos.cast import CASE
from benchmarks.chaos.checks import Testimony
from benchmarks.hosts.deployment import address_of
from tests.support.commands import PATIENCE, eventually
from tests.support.network import changing_network

CONCURRENCY = 8
_JOBS_AT = text(
    "SELECT jobs.id, run_id FROM jobs"
    " JOIN pg_locks ON locktype = 'advisory' AND objsubid = 2 AND objid::bigint = worker"
    " JOIN pg_stat_activity USING (pid) WHERE status = 'running' AND host(client_addr) = :address"
)


def withstand(deployment, hosts, agents, repeats, say):
    """What the providers heard, and a claim, a figure and whether it holds for each fault."""
    lab, (killed, cut, _) = deployment.lab, hosts
    deployment.compare(*agents, "--case", CASE, "--repeats", repeats, "--queue")
    eventually(lambda: all(len(each.heard) > 3 * CONCURRENCY for each in hosts))
    # Each fault then meets a worker whose every run is in the middle of a model call.
    for each in hosts:
        each.order("hold")
    eventually(lambda: all(each.held >= CONCURRENCY for each in hosts))
    rows = []

    say("Killing a worker")
    lost = _jobs_at(lab, killed)
    with changing_network():
        killed.container.docker("kill")
    seconds = _until_interrupted(lab, lost)
    rows.append(
        ("A killed worker's runs are ended", f"{len(lost)}, in {seconds:.0f} s", bool(lost))
    )

    for host, frozen in ((cut, False), (hosts[2], True)):
        say(f"Cutting a worker off its network{', and freezing it' * frozen}")
        rows += _cut_off(deployment, host, frozen)
        host.order("release")

    until_idle(lab, say)
    with changing_network():
        killed.container.docker("start")
    killed.start_model()
    deployment.agentlab("experiment", "resume", "latest", "--queue")
    until_idle(lab, say)
    deployment.agentlab("experiment", "show", "latest")
    answers = [sum(heard.is_last for heard in each.heard) for each in hosts]
    rows.append(("Answers, by worker", ", ".join(map(str, answers)), all(answers)))
    return Testimony([heard for each in hosts for heard in each.heard], resumes=1), rows


def _cut_off(deployment, host, frozen):
    """A frozen worker cannot notice the cut, so it comes back believing that it has its jobs."""
    lab, lost = deployment.lab, _jobs_at(deployment.lab, host)
    [postgres] = deployment.containers("postgres")
    with changing_network():
        if frozen:
            host.container.docker("pause")
        host.container.docker("network", "disconnect", deployment.network)
    if not frozen:
        host.order("release")
    seconds = _until_interrupted(lab, lost)
    before = _rows_of(lab, lost)
    _log_statements(lab, "all")
    with changing_network():
        host.container.docker("network", "connect", deployment.network)
    if frozen:
        host.order("release")
        host.container.docker("unpause")
    eventually(lambda: host.has_said("The database is back"))
    _log_statements(lab, "none")
    log = postgres.logs()  # First, since the next queries name those runs too.
    after = _rows_of(lab, lost)
    tried = sum(job in log or run in log for job, run in lost)
    who = "frozen and cut-off" if frozen else "cut-off"
    return [
        (f"A {who} worker's runs are ended", f"{len(lost)}, in {seconds:.0f} s", bool(lost)),
        ("  Runs that it tried to touch on its return", str(tried), bool(tried) or not frozen),
        (
            "  Rows of those runs that changed",
            f"{len(before ^ after)} of {len(before)}",
            before == after,
        ),
    ]


def until_idle(lab, say):
    left, since = None, 0
    while now := _count(lab, ACTIVE):
        if now != left:
            left, since = now, time.monotonic()
        assert time.monotonic() - since < PATIENCE, "the experiment is stuck"
        say(f"{left:,} jobs to go", often=True)
        time.sleep(0.5)


def _count(lab, *conditions):
    with lab.database.reading() as connection:
        return connection.scalar(select(func.count()).select_from(jobs).where(*conditions))


def _jobs_at(lab, host):
    with lab.database.reading() as connection:
        return connection.execute(_JOBS_AT, {"address": address_of(host.container)}).all()


def _until_interrupted(lab, lost):
    began, these = time.monotonic(), jobs.c.id.in_([job for job, _ in lost])
    eventually(lambda: _count(lab, these, jobs.c.status == "interrupted") == len(lost))
    return time.monotonic() - began


def _rows_of(lab, lost):
    ids = [run for _, run in lost]
    their_trials = select(runs.c.trial_id).where(runs.c.id.in_(ids))
    queries = [
        *(select(each).where(each.c.run_id.in_(ids)) for each in (jobs, events, charges)),
        select(runs).where(runs.c.id.in_(ids)),
        select(trials).where(trials.c.id.in_(their_trials)),
        select(grants).where(grants.c.trial_id.in_(their_trials)),
    ]
    with lab.database.reading() as connection:
        return {tuple(row) for query in queries for row in connection.execute(query)}


def _log_statements(lab, which):
    with lab.database.session() as session:
        session.execute(text(f"ALTER SYSTEM SET log_statement = '{which}'"))
        session.execute(select(func.pg_reload_conf()))
