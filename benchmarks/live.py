"""The live suite against its reference and its short cuts, and stacks that outlive no run.

    python -m benchmarks.live

It exits 1 if the reference fails a case, if restarting everything brings back half of the broken
services, or if a stack is left after its run was killed.
"""

import signal
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psutil

from agentlab.cases.suites import load_suite
from agentlab.core.settings import Settings
from agentlab.runner.recovery import open_lab
from agentlab.store.lab import Lab
from agentlab.store.postgres import embedded
from tests.support.commands import Commands, eventually
from tests.support.runs import run
from tests.support.stacks import alive, children_of

AGENTS = ("reference", "hasty", "constant", "restarting")


def try_the_suite(lab: Lab) -> bool:
    print(f"| Case | {' | '.join(f'`{name}`' for name in AGENTS)} |\n{'|---' * 5}|")
    sound, broken, mended_by_restarts = True, 0, 0
    for case in load_suite("live"):
        cells = []
        for agent in AGENTS:
            saved = run(lab, case, agent)
            works = not saved.trace.observed["findings"]["vigil"]["failure"]
            cells.append(saved.verdict + (", works" if works and saved.verdict != "pass" else ""))
            if agent == "restarting" and case.expect["involved"]:
                broken, mended_by_restarts = broken + 1, mended_by_restarts + works
        sound &= cells[0] == "pass"
        print(f"| `{case.id}` | {' | '.join(cells)} |", flush=True)
    print(f"\nRestarting everything brings back {mended_by_restarts} of {broken} broken services.")
    return sound and 2 * mended_by_restarts < broken


def interrupt(settings: Settings, number: signal.Signals, *, after: str) -> None:
    with Commands(settings) as agentlab:
        process = agentlab.start("run", "live-leaky-release")
        if after == "start-up began":
            eventually(lambda: len(children_of(process.pid)) > 2)
        else:
            assert any("get_status" in line for line in process.stderr)
        family: list[psutil.Process] = children_of(process.pid)
        process.send_signal(number)
        began = time.monotonic()
        eventually(lambda: not alive(family) and not any((settings.home / "tethered").iterdir()))
        seconds = time.monotonic() - began
        print(f"{number.name} after {after}: {len(family)} processes were gone in {seconds:.1f} s.")


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings(home=Path(folder))
        try:
            lab = open_lab(settings)
            with closing(lab.database):
                sound = try_the_suite(lab)
            for number in (signal.SIGINT, signal.SIGKILL):
                for after in ("start-up began", "the agent began"):
                    interrupt(settings, number, after=after)
        finally:
            embedded.stop(settings.home)
    return 0 if sound else 1


if __name__ == "__main__":
    sys.exit(main())
