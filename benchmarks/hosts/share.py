"""What PostgreSQL spends beside the workers, from the kernel's count of each container's CPU."""

import time

from sqlalchemy import text

from benchmarks.chaos.cast import CASE
from benchmarks.hosts.deployment import address_of
from benchmarks.hosts.faults import CONCURRENCY, until_idle

_IDLE_SECONDS = 10
_CONNECTIONS = text("SELECT host(client_addr), count(*) FROM pg_stat_activity GROUP BY 1")


def measure(deployment, hosts, agents, repeats, say):
    """A name and a figure for each measure, from an experiment with no fault."""
    lab, [postgres] = deployment.lab, deployment.containers("postgres")
    addresses, most = [address_of(each.container) for each in hosts], 0

    def spent():
        workers = sum(each.container.cpu_seconds() - each.model_cpu for each in hosts)
        return postgres.cpu_seconds(), workers, time.monotonic()

    def since(before):
        return [now - then for now, then in zip(spent(), before, strict=True)]

    def watch(line, often):
        nonlocal most
        with lab.database.reading() as connection:
            counts = dict(connection.execute(_CONNECTIONS).all())
        most = max(most, *(counts.get(address, 0) for address in addresses))
        say(line, often)

    def compare(repeats):
        deployment.compare(*agents, "--case", CASE, "--repeats", repeats, "--queue")
        until_idle(lab, watch)

    compare(3 * CONCURRENCY)  # So that every worker has loaded its SDK.
    before = spent()
    compare(repeats)
    database, workers, _ = since(before)
    before = spent()
    time.sleep(_IDLE_SECONDS)
    idle, _, seconds = since(before)
    runs = len(agents) * repeats
    with lab.database.reading() as connection:
        allowed = connection.scalar(text("SHOW max_connections"))
    return [
        (f"PostgreSQL's CPU a run, over {runs:,} runs", f"{database / runs * 1000:.0f} ms"),
        ("The workers' CPU a run", f"{workers / runs * 1000:.0f} ms"),
        ("PostgreSQL's share", f"{database / (database + workers):.0%}"),
        ("Cores of workers that one of PostgreSQL's serves", f"{workers / database:.1f}"),
        ("PostgreSQL's CPU with no jobs, of one core", f"{idle / seconds:.1%}"),
        (f"Most connections of a worker, at concurrency {CONCURRENCY}", str(most)),
        ("max_connections", allowed),
    ]
