"""What grows as a lab fills: lists with its runs, a page with its events, bytes with its steps.

.venv/bin/python -m benchmarks.growth [lists] [page] [bytes]
"""

import itertools
import os
import re
import statistics
import sys
import tempfile
import time
from contextlib import chdir, closing, contextmanager
from pathlib import Path

from agentlab.cases.from_capture import case_for_capture
from agentlab.core.settings import Settings
from agentlab.runner.recovery import open_lab
from agentlab.store.postgres import embedded
from agentlab.store.tables import metadata
from tests.support import captures
from tests.support.browser import serve
from tests.support.commands import Commands
from tests.support.crowding import crowd
from tests.support.investigators import scripted
from tests.support.model_server import ModelServer, call, reply
from tests.support.runs import run
from tests.support.tapped import puppet
from tests.support.workbench import Browser

FEW, MANY = 1_000, 100_000
EVENTS = 5_000
STEPS = (20, 40, 80, 160)
PAGE = 20
LIMITS = {"model_calls": 10_000, "tool_calls": 10_000, "input_tokens": 10**9, "seconds": 3_600}
LIMITS |= {"output_tokens": 10**6}
THOUGHT = "The feed is still failing on this page, so I will read the next one."
ANSWER = {
    "diagnosis": "The feed failed.",
    "evidenceIds": ["http-0002"],
    "uncertainty": "The cause is unknown.",
    "availability": {
        "state": "failing",
        "failureEvidenceIds": ["http-0002"],
        "recoveryEvidenceIds": [],
    },
}


@contextmanager
def new_lab(name):
    settings = Settings(home=Path(name).resolve(), database_url=None)
    try:
        lab = open_lab(settings)
        with closing(lab.database):
            yield lab
    finally:
        embedded.stop(settings.home)


@contextmanager
def workbench(lab):
    with Commands(lab.settings) as commands, Browser(serve(commands, lab.settings)[1]) as browser:
        yield browser, commands


def milliseconds(action, *arguments):
    started = time.perf_counter()
    action(*arguments)
    return (time.perf_counter() - started) * 1000


def fetch(browser, path):
    return browser.get(path, follow_redirects=True).raise_for_status()


def command(commands, words):
    finished = commands(*words)
    assert finished.stdout and finished.code < 2, finished


def listings(ids):
    """In a `crowd`, `reference` never fails and `silent` always does."""
    return {
        "The home page": "/",
        "The last page": f"/runs?after={ids.near_the_end}",
        "Any case": "/runs?source=case",
        "Any capture": "/runs?source=capture",
        "A common case": "/runs?source=missing-config",
        "A case run once": "/runs?source=plain-rollback",
        "A capture run once": f"/runs?source={ids.capture}",
        "A common verdict": "/runs?verdict=fail",
        "A verdict that no run has": "/runs?verdict=harness_fault",
        "Unfinished runs": "/runs?verdict=not_assessed",
        "A common agent": "/runs?agent=silent",
        "An agent run once": "/runs?agent=person",
        "A common agent and verdict, never together": "/runs?agent=reference&verdict=fail",
        "All three filters, never together": "/runs?source=no-logs&agent=silent&verdict=pass",
        "`/runs/latest`": "/runs/latest",
        "`/trials/latest`": "/trials/latest",
        "`/experiments`": "/experiments",
        "`/experiments/latest`": "/experiments/latest",
        "`/captures`": "/captures",
        "`agentlab runs`": ("runs", "--json"),
        "`agentlab show latest`": ("show", "latest", "--json"),
        "`agentlab experiment list`": ("experiment", "list", "--json"),
        "`agentlab run missing-config`": ("run", "missing-config", "--json"),
    }


def lists():
    with new_lab("few") as few, new_lab("many") as many:
        asked = [listings(crowd(lab, count)) for lab, count in ((few, FEW), (many, MANY))]
        with workbench(few) as small, workbench(many) as large:
            print(f"| What | {FEW:,} runs | {MANY:,} runs | Ratio |\n|---|---|---|---|")
            for name in asked[0]:
                is_page = isinstance(asked[0][name], str)
                times = [], []
                # In turns, so that a change in the machine's load falls on both.
                for _, side in itertools.product(range(21 if is_page else 5), (0, 1)):
                    browser, commands = (small, large)[side]
                    how = (fetch, browser) if is_page else (command, commands)
                    times[side].append(milliseconds(*how, asked[side][name]))
                less, more = map(statistics.median, times)
                print(f"| {name} | {less:.0f} ms | {more:.0f} ms | {more / less:.2f} |", flush=True)


def long_incident(lab, pages):
    """A case on a synthetic capture: one good request, and then failures that all differ."""
    later = (captures.failing(n / 10, elapsedMs=n * 7919 % 900) for n in range(1, pages * PAGE))
    folder = captures.write_capture(lab.settings.captures, [captures.ready(0), *later])
    return case_for_capture(folder.name, lab.settings)


def reader(steps):
    """A scripted model that asks for one page after another, and then answers."""
    made = itertools.count()

    def step(request):
        if next(made) == steps:
            return reply(call("submit_answer", ANSWER))
        cursor = {"cursor": request.results[-1]["nextCursor"]} if request.results else {}
        return reply(THOUGHT, call("get_daily_http_observations", {"limit": PAGE, **cursor}))

    return step


def in_the_loop(lab, case, steps):
    with ModelServer(reader(steps)) as server:
        return run(lab, case, scripted(server, limits=LIMITS))


def through_the_tap(lab, case, steps, remembered=None, before_answering=lambda _: None):
    """A command agent whose every request repeats its history, or the last `remembered` pages."""
    limits = "".join(f"{name} = {value}\n" for name, value in LIMITS.items())
    step = reply(THOUGHT, call("get_daily_http_observations", {"limit": PAGE}))
    with (
        ModelServer(step) as server,
        puppet(lab, server.url, f"[limits]\n{limits}", case=case) as agent,
    ):
        history, cursor = [], {}
        for _ in range(steps):
            agent.ask(messages=history[-(remembered or steps) :]).raise_for_status()
            page = agent.tool("daily/get-http-observations", limit=PAGE, **cursor)
            history.append({"role": "user", "content": page.raise_for_status().text})
            cursor = {"cursor": page.json()["nextCursor"]}
        before_answering(agent)
        agent.tool("submit-answer", ANSWER).raise_for_status()
        agent.exit()
        return agent.saved


def long_run(lab):
    """Also the times of its page near its end, with one more event before each view."""
    steps, times = EVENTS // 3, []

    def watch(agent):
        with workbench(lab) as (browser, _):
            path = fetch(browser, "/runs?verdict=not_assessed").text
            path = re.search(r"/runs/[0-9a-f-]{36}", path)[0]
            for _ in range(12):
                agent.tool("daily/get-http-observations", limit=1).raise_for_status()
                times.append(milliseconds(fetch, browser, path))

    return through_the_tap(lab, long_incident(lab, steps + 1), steps, 1, watch), times


def page():
    with new_lab("long") as lab:
        saved, (first, *later) = long_run(lab)
        events, records = saved.record.events, saved.trace.received
        megabytes = sum(len(event.payload) for event in events) / 1e6
        print(f"{len(events):,} events, {len(records):,} records, {megabytes:.1f} MB\n")
        short = through_the_tap(lab, case_for_capture(saved.header.capture_id, lab.settings), 16)
        path = f"/runs/{saved.header.id}"
        views = {
            f"For scale, a run of {len(short.record.events)} events": f"/runs/{short.header.id}",
            "The page": path,
            "With its last record open": f"{path}?record={list(records)[-1]}&full=1",
        }
        with workbench(lab) as (browser, _):
            print("| View | First request | Median of 11 more |\n|---|---|---|")
            print(f"| While it runs | {first:.0f} ms | {statistics.median(later):.0f} ms |")
            for name, address in views.items():
                first, *later = (milliseconds(fetch, browser, address) for _ in range(12))
                assert "seal verified" in fetch(browser, address).text
                print(f"| {name} | {first:.0f} ms | {statistics.median(later):.0f} ms |")


def held(lab):
    """The bytes in every row's values, and those on disk once dead rows are gone."""
    with closing(lab.database.session()) as session:
        session.exec_driver_sql("VACUUM FULL")
        values = on_disk = 0
        for table in metadata.sorted_tables:
            sizes = " + ".join(
                f'coalesce(octet_length("{each.name}"), 0)'
                if each.type.python_type in (str, bytes)
                else f'coalesce(pg_column_size("{each.name}"), 0)'
                for each in table.columns
            )
            query = f"SELECT coalesce(sum({sizes}), 0), pg_total_relation_size('{table}')"
            row = session.exec_driver_sql(f"{query} FROM {table}").one()
            values, on_disk = values + row[0], on_disk + row[1]
        return values, on_disk


def stored_bytes():
    with new_lab("stored") as lab:
        case = long_incident(lab, max(STEPS) + 1)
        print("| Agent | Steps | Values, a step | On disk, a step |\n|---|---|---|---|")
        for name, drive in (("The lab's loop", in_the_loop), ("A tapped command", through_the_tap)):
            for steps in STEPS:
                before = held(lab)
                saved = drive(lab, case, steps)
                assert saved.header.status == "completed" and len(saved.trace.reads) == steps
                values, on_disk = (
                    (after - earlier) / steps / 1000
                    for earlier, after in zip(before, held(lab), strict=True)
                )
                print(f"| {name} | {steps} | {values:.1f} KB | {on_disk:.1f} KB |", flush=True)


PARTS = {"lists": lists, "page": page, "bytes": stored_bytes}


def main(names):
    if not set(names) <= set(PARTS):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name in names or PARTS:
            PARTS[name]()
            print(f"\n{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}\n")


if __name__ == "__main__":
    main(sys.argv[1:])
