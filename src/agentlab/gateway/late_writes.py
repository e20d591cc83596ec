"""Run the writes that a `late_commit` put off, oldest first, and record what each one did.

The run's own events say which are waiting, so any process can run them, even after a restart.

A late write's receipt says `unknown`, and stays so if the worker dies before the write has run.
"""

from dataclasses import replace

from agentlab import faults
from agentlab.core.cases import Snapshot
from agentlab.gateway.calls import perform
from agentlab.gateway.transactions import events_so_far, redactor_for
from agentlab.gateway.trial_tools import tools_for
from agentlab.store.lab import Lab
from agentlab.store.records import Header
from agentlab.store.runs import append_event
from agentlab.store.trials import PendingShelf, lock_trial, save_state


def run_late_writes(lab: Lab, run: Header, snapshot: Snapshot, first: int | None = None) -> None:
    """Run every write that is still waiting, or only those among the run's `first` late ones."""
    if faults.plans(snapshot.faults, "late_commit"):
        while _run_oldest(lab, run, first):
            pass


def _run_oldest(lab: Lab, run: Header, first: int | None) -> bool:
    """Try to run the oldest waiting write. Return False if there is none."""
    with lab.database.transaction() as connection:
        locked = lock_trial(connection, run.trial_id, lab.settings)
        if locked is None or locked[0].id != run.id or locked[0].status != "running":
            return False
        late = faults.late_writes(events_so_far(connection, run))
    if not (waiting := late.put_off[:first][late.done :]):
        return False
    fault, call = waiting[0]
    shelf = PendingShelf(lab.database)
    trial = replace(locked[1], shelf=shelf)
    tool = next(each for each in tools_for(trial).tools if each.name == call.tool)
    done = perform(trial, tool, tool.input.model_validate(call.input, by_name=False), ())

    with lab.database.transaction() as connection:
        again = lock_trial(connection, run.trial_id, lab.settings)
        if again is None or again[0] != locked[0]:
            return False
        changed = done.state is not None and again[1].state_sha256 != trial.state_sha256
        if changed or faults.late_writes(events_so_far(connection, run)).done != late.done:
            return True  # Another process came first, so this result is dropped.
        state = done.update(again[1].state).model_dump() if done.update else done.state
        if state is not None:
            save_state(connection, trial.id, state)
        shelf.save(connection, run.id)
        redactor = redactor_for(connection, run, trial.snapshot.case)
        ran = faults.committed_late(fault, done.reply).model_copy(update={"changes": done.changes})
        append_event(connection, run.id, ran, redactor)
    return True
