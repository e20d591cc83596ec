"""Step through a case's stages. Each has its own task, and starts from the last one's state."""

from dataclasses import dataclass

from agentlab.core.cases import Snapshot
from agentlab.core.events import StageEnded
from agentlab.core.models import Json
from agentlab.core.tools import NEXT_STAGE, SUBMIT_ANSWER
from agentlab.core.trace import Trace


@dataclass(frozen=True)
class StageRun:
    """The part of a run that was spent on one stage, and what the world held at its end."""

    snapshot: Snapshot
    trace: Trace
    observed: Json | None


def at_stage(snapshot: Snapshot, stage: int, state: Json, *, through: int) -> Snapshot:
    """Return the snapshot that begins a stage from `state`, in a run that ends after `through`."""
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


def split_by_stage(snapshot: Snapshot, trace: Trace) -> list[StageRun]:
    found, start = [], 0
    for position, event in enumerate(trace.events):
        if isinstance(event, StageEnded):
            found.append(StageRun(snapshot, Trace(trace.events[start:position]), event.facts))
            snapshot, start = following(snapshot, event), position + 1
    return [
        *found,
        StageRun(snapshot, Trace(trace.events[start:]) if start else trace, trace.observed),
    ]
