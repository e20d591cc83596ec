"""Run the phases of a recording, and the seven checks that the recorder makes on itself."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import Event

from agentlab.captures.manifest import EVIDENCE, Outcome
from agentlab.captures.recording.draft import Draft
from agentlab.captures.recording.progress import ProbeResult, ProgressReporter
from agentlab.core.captures import HttpObservation
from agentlab.core.errors import HarnessFault, LabError
from agentlab.process.services import Cancelled, pause
from agentlab.stacks import faults
from agentlab.stacks.observe import observe, summary
from agentlab.stacks.runtime import Runtime
from agentlab.stacks.spec import Fault, Pace, Probe, Spec

OUTCOMES = (
    "baselineHealthy",
    "faultApplied",
    "outageObserved",
    "serviceRestored",
    "applicationRecovered",
    "servicesUnchanged",
    "evidenceComplete",
)
NOT_REACHED = Outcome(passed=None, detail="Not reached.")

# A service may log a request just after answering it.
_SETTLE_SECONDS = 0.2


@dataclass
class Phases:
    spec: Spec
    fault: Fault
    pace: Pace
    runtime: Runtime
    draft: Draft
    progress: Callable[[str], None]
    reporter: ProgressReporter
    cancel: Event
    stage: str = field(default="start-up", init=False)
    _sent: int = field(default=0, init=False)
    _lost: str | None = field(default=None, init=False)

    def run(self) -> bool:
        """Return whether every phase ran. However it ends, the fault is undone and logs kept."""
        self._enter("start-up", f"starting {', '.join(self.spec.services)}")
        self.runtime.up(self.draft.logged, self.cancel)
        self.draft.update(environment=self.draft.manifest.environment | self.runtime.describe())
        self._check_stack()
        with self._window():
            if not self._baseline():
                return False
            if self.fault.shape == "relapses":
                if not self._episode(ends_unseen=False):
                    return False
                if not self._passed("outageObserved", "applicationRecovered"):
                    return True
                again = dict.fromkeys(("serviceRestored", "applicationRecovered"), NOT_REACHED)
                self.draft.update(outcomes=self.draft.manifest.outcomes | again)
            return self._episode(ends_unseen=self.fault.shape != "recovers")

    def _episode(self, *, ends_unseen: bool) -> bool:
        """Run one outage and its recovery, which is checked even if the evidence ends before it."""
        try:
            applied = self._outage()
            if ends_unseen:
                self._close_window()
        finally:
            restored = self._restore()
        if not (applied and restored):
            return False
        self._recovery()
        if self.fault.cause and self._passed("outageObserved"):
            self.draft.note("cause", cause=self.fault.cause.model_dump())
        return True

    def _check_stack(self) -> None:
        for number, probe in enumerate(self.spec.checks, 1):
            seen = self._send(probe, f"check-{number}", Pace().deadline_seconds)
            objection = probe.expect.objection(seen.response)
            self.draft.note("check", passed=not objection, request=seen.model_dump())
            if objection:
                raise HarnessFault(
                    "stack_failed",
                    f"Check {number} did not get the response it expects: {summary(seen)}. "
                    f"{objection}",
                    "Correct the application, or that entry under `checks` in the stack file.",
                )

    @contextmanager
    def _window(self) -> Iterator[None]:
        time.sleep(_SETTLE_SECONDS)
        self.runtime.drain()
        before = self.runtime.identities()
        self.draft.note("services", identities=before)
        self.draft.open_window()
        try:
            yield
        finally:
            self._collect(before)

    def _baseline(self) -> bool:
        self._enter("baseline", "checking that the application is healthy")
        for _ in range(self.pace.healthy_rounds):
            if failed := self._round():
                paths = ", ".join(probe.path for probe, _ in failed)
                why = f"Not healthy on {paths}, so nothing was stopped. {failed[0][1]}"
                return self._judge("baselineHealthy", False, why)
        return self._judge("baselineHealthy", True, f"{self.pace.healthy_rounds} healthy rounds.")

    def _outage(self) -> bool:
        self._enter("outage", faults.describe(self.fault))
        if not self._act("faultApplied", faults.inject):
            return False
        end = time.monotonic() + self.pace.outage_seconds
        rounds = failures = 0
        while rounds < self.pace.outage_rounds or time.monotonic() < end:
            failures += any(probe.watch for probe, _ in self._round())
            rounds += 1
        detail = f"{self.spec.watch.path} failed in {failures} of {rounds} rounds."
        self._judge("outageObserved", (failures > 0) == self.fault.breaks, detail)
        return True

    def _restore(self) -> bool:
        """Undo the fault despite `cancel`. Report only afterwards, in case the terminal is gone."""
        self.draft.note("phase", name="restore")
        self.reporter.enter("restore", "undoing the fault")
        restored = self._act("serviceRestored", faults.undo)
        self.progress(f"restore: {self.draft.manifest.outcomes['serviceRestored'].detail}")
        return restored

    def _recovery(self) -> None:
        wanted, seconds = self.pace.healthy_rounds, self.pace.recovery_seconds
        self._enter("recovery", f"waiting up to {seconds:g} s for {wanted} healthy rounds in a row")
        started = time.monotonic()
        streak = 0
        while streak < wanted and time.monotonic() < started + seconds:
            streak = 0 if self._round() else streak + 1
        detail = f"{streak} healthy rounds in a row after {time.monotonic() - started:.1f} s."
        self._judge("applicationRecovered", streak == wanted, detail)

    def _close_window(self) -> None:
        if not self.draft.window_open:
            return
        time.sleep(_SETTLE_SECONDS)
        try:
            self.runtime.drain()
        except LabError as error:
            self._lost = error.message
        self.draft.close_window()

    def _collect(self, before: dict[str, str | None]) -> None:
        self.draft.note("phase", name="collection")
        self.reporter.enter("collection", "saving the last log lines")
        self._close_window()

        after = self.runtime.identities()
        self.draft.note("services", identities=after)
        others = [name for name in before if name != self.fault.service]
        changed = [name for name in others if after[name] is None or after[name] != before[name]]
        detail = f"Ended or restarted: {', '.join(changed) or 'no other service'}."
        self._judge("servicesUnchanged", not changed, detail)

        saved = self.draft.artifacts()[EVIDENCE]
        made = self.draft.logs + self.draft.observations
        whole = not self._lost and (saved.records, saved.invalid_lines) == (made, 0)
        detail = self._lost or f"{saved.records} of {made} records saved."
        self._judge("evidenceComplete", whole, detail)
        self.progress(
            f"collection: {self.draft.observations} requests, {self.draft.logs} log lines"
        )

    def _round(self) -> list[tuple[Probe, str]]:
        """Send every probe once, pause, and return those that failed, each with the reason."""
        passed, failed = {}, []
        for probe in self.spec.probes:
            self._sent += 1
            seen = self._send(probe, f"http-{self._sent:04d}", self.pace.deadline_seconds)
            self.draft.observed(seen)
            self.progress(f"  {summary(seen)}")
            objection = probe.expect.objection(seen.response)
            passed[seen.id] = objection is None
            self.reporter.saw(ProbeResult(summary=summary(seen), passed=passed[seen.id]))
            if objection:
                failed.append((probe, objection))
        self.draft.note("round", phase=self.stage, passed=passed)
        self.draft.update()
        pause(self.pace.pause_seconds, self.cancel)
        return failed

    def _send(self, probe: Probe, record_id: str, seconds: float) -> HttpObservation:
        if self.cancel.is_set():
            raise Cancelled
        return observe(
            record_id,
            self.runtime.url,
            probe.path,
            bearer=probe.bearer and self.runtime.fill(probe.bearer),
            seconds=seconds,
            redactor=self.draft.redactor,
        )

    def _act(self, outcome: str, action: Callable[[Fault, Runtime], str]) -> bool:
        try:
            passed, detail = True, action(self.fault, self.runtime)
        except LabError as error:
            passed, detail = False, error.message
        what = self.fault.model_dump(include={"action", "service"})
        self.draft.note("action", name=action.__name__, **what, passed=passed)
        return self._judge(outcome, passed, detail)

    def _enter(self, stage: str, what: str) -> None:
        self.stage = stage
        self.draft.note("phase", name=stage)
        self.reporter.enter(stage, what)
        self.progress(f"{stage}: {what}")

    def _passed(self, *names: str) -> bool:
        return all(self.draft.manifest.outcomes[name].passed for name in names)

    def _judge(self, name: str, passed: bool, detail: str) -> bool:
        outcome = Outcome(passed=passed, detail=detail)
        self.draft.update(outcomes=self.draft.manifest.outcomes | {name: outcome})
        self.reporter.judged(name, self.draft.manifest.outcomes[name])
        return passed
