"""All that a user's own world or check needs. `docs/reference/extending.md` explains it."""

from agentlab.checks.extra import Run, check
from agentlab.contracts.answers import Answer
from agentlab.contracts.attachments import Picture
from agentlab.contracts.cases import Case, Snapshot
from agentlab.contracts.models import Model
from agentlab.contracts.results import Check, failed, not_evaluated, passed
from agentlab.contracts.tools import Changed, Tool
from agentlab.contracts.trace import Trace
from agentlab.contracts.worlds import Trial, World
from agentlab.worlds.own.simple import Data, Refusal, SimpleWorld, move, read, write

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
    "write",
]
