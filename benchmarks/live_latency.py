"""How long an event takes from its commit to being on screen, in real Chromium.

Run it from the checkout's root: .venv/bin/python -m benchmarks.live_latency
"""

import os
import random
import statistics
import time

from agentlab.cases.catalogue import load_case
from agentlab.store.runs import append_event
from agentlab.store.saved_run import load_run
from tests.support.browser import WIDE, Person, chromium, throwaway_workbench

EVENTS = 40
RELOADS = 10
TARGET_MS = 300

# A task queued from an animation frame runs once that frame has been painted.
WATCH = """id => {
    window.painted = new Promise((resolve) => {
        const observer = new MutationObserver(() => {
            if (!document.getElementById(id)) return;
            observer.disconnect();
            requestAnimationFrame(() => setTimeout(() => resolve(Date.now())));
        });
        observer.observe(document.body, { childList: true, subtree: true });
    });
}"""
LOAD_TIME = "performance.getEntriesByType('navigation')[0].loadEventStart"


def commit_to_paint(lab, page, run_id, event, seq):
    """Timed from just before the commit, on the clock that the browser shares."""
    page.evaluate(WATCH, f"step-{seq}")
    with lab.database.transaction() as connection:
        append_event(connection, run_id, event)
        committing = time.time() * 1000
    return page.evaluate("window.painted") - committing


def reload_time(page):
    page.reload()
    return page.evaluate(LOAD_TIME)


def main():
    pauses = random.Random(0)
    with (
        throwaway_workbench() as (lab, url),
        Person(lab, url, load_case("daily-recovery")) as person,
        chromium() as browser,
    ):
        person.read_requests()
        run = load_run(lab, "latest")
        (receipt,) = run.trace.events
        page = browser.new_page(viewport=WIDE)
        with page.expect_response("**/stream"):
            page.goto(url + person.address)
        live = []
        for seq in range(2, EVENTS + 2):
            # So that commits fall at every phase of the stream's polling.
            time.sleep(pauses.uniform(0.1, 0.3))
            live.append(commit_to_paint(lab, page, run.header.id, receipt, seq))
        reload = statistics.median(reload_time(page) for _ in range(RELOADS))
        version = browser.version

    median, slow = statistics.median(live), statistics.quantiles(live, n=10)[-1]
    print(f"Chromium {version}, {os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")
    print(
        f"Commit to paint, {EVENTS} events: median {median:.0f} ms, 90th percentile {slow:.0f} ms"
    )
    print(f"Reloading the same page: median {reload:.0f} ms")
    print(f"Live update / reload: {median / reload:.2f}")
    print(
        f"The target, a median under {TARGET_MS} ms, is {'met' if median < TARGET_MS else 'missed'}"
    )


if __name__ == "__main__":
    main()
