"""Where a trial's world does its work: on the event loop if it is brief, and else in a thread."""

from collections.abc import Callable
from typing import TypeVar

from agentlab.core.worlds import Trial
from agentlab.store.records import Header
from agentlab.store.strands import aside
from agentlab.worlds.registry import is_brief

T = TypeVar("T")


def at_its_pace(run: Header, trial: Trial, work: Callable[[], T]) -> T:
    """A person's trial was opened by another process, so this one may have it all to load."""
    return work() if run.agent_kind != "person" and is_brief(trial.snapshot.case) else aside(work)
