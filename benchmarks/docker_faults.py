"""Record Daily's outages on a real Docker engine, and check that nothing is left behind.

Run it from the checkout's root: .venv/bin/python -m benchmarks.docker_faults [FAULT...]

It pulls nothing. Its base images are made from this machine's Python and PostgreSQL, unless
AGENTLAB_PYTHON_IMAGE and AGENTLAB_POSTGRES_IMAGE name others.
"""

import json
import re
import signal
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from agentlab.captures.library import Library
from agentlab.core.settings import Settings, bundled
from agentlab.stacks.spec import load_stack
from tests.support.commands import Commands
from tests.support.images import daily_images, left_of
from tests.support.network import changing_network

FAULTS = ("database-stopped", "database-frozen", "network-cut")
DAILY = load_stack(bundled("scenarios") / "daily" / "stack.toml")
RECORD = ("capture", "record", "--runtime", "docker", "--json", "--fault")


class Recording:
    """One `capture record`, followed until a request has failed in its outage."""

    def __init__(self, agentlab, fault, *options):
        self.process = agentlab.start(*RECORD, fault, *options)
        self.project = self.until(r"project (\S+)")[1]
        self.until("^outage")

    def until(self, pattern):
        for line in self.process.stderr:
            if found := re.search(pattern, line):
                return found
        raise AssertionError(f"it never printed {pattern}: {self.process.stdout.read()}")

    def finish(self):
        self.process.stderr.read()
        return self.process.wait(), json.loads(self.process.stdout.read() or "{}")


def verified(settings, recording, capture_id, status):
    capture = Library(settings.captures).verify(capture_id)
    assert capture.manifest.status == status, capture.manifest.status
    assert not left_of(recording.project), left_of(recording.project)
    assert not list((settings.home / "recording").iterdir())
    for file in capture.folder.iterdir():
        text = file.read_text()
        assert str(DAILY.folder) not in text and str(settings.home) not in text, file.name
        assert not re.search(r"\b[0-9a-f]{48}\b", text), f"a secret in {file.name}"
    return capture


def whole(agentlab, settings, fault):
    recording = Recording(agentlab, fault, "--quick")
    code, made = recording.finish()
    assert code == 0, made
    capture = verified(settings, recording, made["captureId"], "completed")
    shown_by = DAILY.spec.faults[fault].cause.shown_by
    evidence = (capture.folder / "evidence.jsonl").read_text()
    assert not shown_by or any(words in evidence for words in shown_by), "no line shows the cause"
    return made["outcomes"]["outageObserved"]["detail"]


def cancelled(agentlab, settings, fault):
    recording = Recording(agentlab, fault)
    recording.until("GET /feed (5|timeout)")
    recording.process.send_signal(signal.SIGINT)
    code, made = recording.finish()
    assert (code, made["outcomes"]["serviceRestored"]["passed"]) == (130, True), made
    verified(settings, recording, made["captureId"], "cancelled")
    return "Restored, and saved as cancelled."


def killed(agentlab, settings, fault):
    recording = Recording(agentlab, fault)
    recording.until("GET /feed (5|timeout)")
    recording.process.kill()
    recording.finish()
    left = left_of(recording.project)
    assert left and agentlab(*RECORD, fault).json["error"]["code"] == "recovery_needed"
    [capture_id] = agentlab("capture", "recover", "--json").json["interrupted"]
    verified(settings, recording, capture_id, "interrupted")
    return f"`capture recover` removed {len(left)} things, and marked it interrupted."


def main(faults):
    trials = [(whole, fault) for fault in faults or FAULTS]
    if not faults:
        trials += [(cancelled, "database-stopped"), (killed, "database-frozen")]
    failures = 0
    with ExitStack() as held:
        held.enter_context(daily_images())
        settings = Settings(home=Path(held.enter_context(tempfile.TemporaryDirectory())))
        for trial, fault in trials:
            started = time.monotonic()
            try:
                with changing_network(), Commands(settings) as agentlab:
                    result = f"pass  {trial(agentlab, settings, fault)}"
            except AssertionError as error:
                failures += 1
                result = f"FAIL  {error}"
            finally:
                Commands(settings)("capture", "recover")
            seconds = time.monotonic() - started
            print(f"{fault:22}{trial.__name__:10}{seconds:4.0f} s  {result}", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
