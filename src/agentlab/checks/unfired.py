"""List the planned faults that never fired in a run."""

import re

from agentlab.core.cases import Snapshot
from agentlab.core.events import Faulted
from agentlab.core.faults import Fault
from agentlab.core.results import UnfiredFault
from agentlab.core.trace import Trace


def unfired_faults(snapshot: Snapshot, trace: Trace) -> tuple[UnfiredFault, ...]:
    if snapshot.follows or snapshot.last_stage <= len(snapshot.case.stages):
        return ()  # A person has a run for each stage, and a fault may belong to any of them.
    fired = [event for event in trace.events if isinstance(event, Faulted)]
    return tuple(
        UnfiredFault(kind=fault.kind, tool=fault.tool, call=fault.call)
        for number, fault in enumerate(snapshot.faults, start=1)
        if not any(_is_from(event, number, fault) for event in fired)
    )


def _is_from(event: Faulted, number: int, fault: Fault) -> bool:
    """Tell whether an event records this planned fault.

    An event saved by an earlier release has no number, and names the tool as agents do.
    """
    if event.number:
        return event.number == number
    return event.fault == fault.kind and _words(fault.tool) <= _words(event.tool)


def _words(tool: str) -> set[str]:
    return set(re.split(r"[\W_]", tool))
