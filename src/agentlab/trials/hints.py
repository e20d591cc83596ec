"""What a failed verification may say while the work goes on: what is wrong, not what is right."""

from agentlab.core.cases import Snapshot
from agentlab.core.results import Judgement
from agentlab.core.trace import Trace
from agentlab.core.worlds import GivesHints, World

WITHHELD = "Its reason is not shown, since it may hold the expected values."


def hint_for(found: Judgement, world: World, snapshot: Snapshot, trace: Trace) -> str:
    """The reason of a user's own check is free text, so only the check's name is given."""
    if any(check.reason == found.reason for _, check in found.evidence.checks):
        return found.reason
    stages = len(snapshot.case.stages) + 1
    stage = f"Stage {snapshot.stage} of {stages}: " if stages > 1 else ""
    if found.outcome.status == "fail" and isinstance(world, GivesHints):
        return stage + world.hint(snapshot, trace, trace.observed or {})
    failed = (check.title for check in found.extra_checks if check.reason == found.reason)
    name = next(failed, None) if found.outcome.status == "pass" else None
    check = f"The check {name!r}" if name else "The world's check"
    return f"{stage}{check} did not pass. {WITHHELD}"
