"""Print the progress of a run or an experiment to stderr, as the services report it."""

import sys
import time

from agentlab.core.events import Event, Observed
from agentlab.experiments.foreground import Update
from agentlab.experiments.lifecycle import Admitted
from agentlab.experiments.saved import Progress
from agentlab.reports.narration import duration, narrate
from agentlab.terminal.output import say

_MAX_FAULTS_PRINTED = 5
_MAX_STEPS_PRINTED = 200


def print_step(seq: int, event: Event) -> None:
    if seq == _MAX_STEPS_PRINTED + 1:
        say([("      The rest of its steps are on its page.", "dim")])
    elif seq <= _MAX_STEPS_PRINTED and not isinstance(event, Observed):
        say([(f"{seq:>4}  ", "dim"), narrate(event)])


class ExperimentPrinter:
    """The progress callback for one experiment. It prints a count only every few seconds."""

    def __init__(self) -> None:
        self.experiment_id: str | None = None
        """Set once the experiment's jobs are queued."""
        # A log gets fewer lines than a person does.
        self._interval = 2 if sys.stderr.isatty() else 5
        self._last_line, self._printed_at = "", time.monotonic()
        self._faults_printed = 0

    def __call__(self, update: Update) -> None:
        if isinstance(update, Admitted):
            self.experiment_id, self._printed_at = update.id, time.monotonic()
            say([(f"Experiment {update.id[:8]}", "bold"), f": {update.forecast.sentence}"])
        elif isinstance(update, Progress):
            line = progress_line(update)
            if line != self._last_line and time.monotonic() - self._printed_at > self._interval:
                say(f"  {line}")
                self._last_line, self._printed_at = line, time.monotonic()
        elif self._faults_printed < _MAX_FAULTS_PRINTED:
            self._faults_printed += 1
            say([("  Harness fault: ", "yellow"), update.message])


def progress_line(progress: Progress) -> str:
    parts = [f"{progress.judged:,} of {progress.planned:,} runs judged"]
    if progress.stalled:
        parts.append("waiting for a worker (start one with agentlab-worker)")
    elif progress.seconds_left is not None:
        parts.append(f"about {duration(round(progress.seconds_left))} left")
    return ", ".join([*parts, f"spent {progress.spent}"])
