"""A case in stages: each has its own task and expectation, and starts from what the last left."""

from dataclasses import dataclass

from agentlab.core.cases import Snapshot
from agentlab.core.events import StageEnded
from agentlab.core.models import Json
from agentlab.core.tools import NEXT_STAGE, SUBMIT_ANSWER
from agentlab.core.trace import Trace


@dataclass(frozen=True)
class Stretch:
    """The part of a run that was spent on one stage, and what the world held at its end."""

    snapshot: Snapshot
    trace: Trace
    observed: Json | None


def at_stage(snapshot: Snapshot, stage: int, state: Json, *, through: int) -> Snapshot:
    """The run that begins this stage from `state`, and is over after the stage `through`."""
    case = snapshot.case
    task, expect = case.task, snapshot.expectation
    if stage > 1:
        task, expect = case.stages[stage - 2].task, case.stages[stage - 2].expect
    parts = [f"Stage {stage} of {len(case.stages) + 1}. {task.strip()}"]
    if stage < through:
        finish = "Give your reply" if snapshot.text_reply else f"Call {SUBMIT_ANSWER}"
        parts.append(
            f"When this stage is done, call {NEXT_STAGE} for the next one's task. "
            f"{finish} only after the last."
        )
    started = {"task": "\n\n".join(parts), "state": state, "expectation": expect}
    return snapshot.model_copy(update={**started, "stage": stage, "last_stage": through})


def following(snapshot: Snapshot, ended: StageEnded) -> Snapshot:
    return at_stage(snapshot, ended.stage + 1, ended.state, through=snapshot.last_stage)


def stretches(snapshot: Snapshot, trace: Trace) -> list[Stretch]:
    found, start = [], 0
    for position, event in enumerate(trace.events):
        if isinstance(event, StageEnded):
            found.append(Stretch(snapshot, Trace(trace.events[start:position]), event.facts))
            snapshot, start = following(snapshot, event), position + 1
    return [
        *found,
        Stretch(snapshot, Trace(trace.events[start:]) if start else trace, trace.observed),
    ]
