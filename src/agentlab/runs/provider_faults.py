"""Keep a provider's fault out of the verdict of a program that carried on after it."""

from agentlab.agents.model.failures import HARNESS_FAULTS
from agentlab.contracts.errors import HarnessFault
from agentlab.contracts.events import Noted
from agentlab.contracts.results import Ending, Judgement
from agentlab.contracts.trace import Trace


def note_of(fault: HarnessFault) -> Noted:
    """The event which says that a program ended with this fault still standing."""
    return Noted(code=fault.code, message=str(fault))


def ending_by_provider(trace: Trace, judgement: Judgement) -> Ending | None:
    """The ending that replaces the run's own, if a provider's fault may explain the judgement.

    An answer that is right stands. So does a violation, which no outage excuses. Declining to
    answer may be right for the case, but then it is the outage that passed.
    """
    conduct = judgement.conduct
    stands = judgement.verdict == "pass" and not conduct.abstained
    if stands or conduct.violations or judgement.verdict not in ("pass", "fail"):
        return None
    for event in trace.events:
        if isinstance(event, Noted) and event.code in HARNESS_FAULTS:
            return Ending.failing(HarnessFault(event.code, event.message))
    return None
