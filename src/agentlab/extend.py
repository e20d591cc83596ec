"""All that a user's own world or check needs. `docs/reference/extending.md` explains it."""

from agentlab.checks.extra import Run, check
from agentlab.core.answers import Answer
from agentlab.core.attachments import Picture
from agentlab.core.cases import Case, Snapshot
from agentlab.core.models import Model
from agentlab.core.results import Check, failed, not_evaluated, passed, violated
from agentlab.core.tools import Changed, Tool
from agentlab.core.trace import Trace
from agentlab.core.worlds import Trial, World
from agentlab.worlds.own.simple import Data, Refusal, SimpleWorld
from agentlab.worlds.tools import move, read, tools_of, write

__all__ = [
    "Answer",
    "Case",
    "Changed",
    "Check",
    "Data",
    "Model",
    "Picture",
    "Refusal",
    "Run",
    "SimpleWorld",
    "Snapshot",
    "Tool",
    "Trace",
    "Trial",
    "World",
    "check",
    "failed",
    "move",
    "not_evaluated",
    "passed",
    "read",
    "tools_of",
    "violated",
    "write",
]
