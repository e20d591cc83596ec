"""A rule-based search of an application's logs for why its requests failed."""

from agentlab.agents.programs.answering import read
from agentlab.agents.toolbox import Toolbox
from agentlab.core.causes import CauseKind
from agentlab.core.models import Json

# The first that is found wins. A refusal names its reason, so refusals come first. A lost
# connection or a slow query follows from many causes, so those come last.
_SYMPTOMS: list[tuple[str, CauseKind]] = [
    ("authentication failed", "credentials_rejected"),
    ("connection slots", "connections_exhausted"),
    ("too many clients", "connections_exhausted"),
    ("too many open files", "file_descriptors_exhausted"),
    ("no space left", "disk_full"),
    ("out of memory", "out_of_memory"),
    ("certificate verify failed", "certificate_invalid"),
    ("read-only", "database_read_only"),
    ("permission denied", "permission_denied"),
    ("does not exist", "schema_mismatch"),
    ("lock timeout", "lock_contention"),
    ("is not set", "missing_configuration"),
    ("upstream changed", "wrong_upstream"),
    ("connection refused", "database_down"),
    ("terminating connection", "database_down"),
    ("closed the connection unexpectedly", "database_down"),
    ("failed to resolve host", "network_partition"),
    ("no route to host", "network_partition"),
    ("timeout expired", "database_unresponsive"),
    ("slow query", "slow_dependency"),
]


async def find_cause(toolbox: Toolbox, logs_tool: str) -> tuple[CauseKind, list[Json]]:
    """The cause, and the first lines that show it."""
    for symptom, kind in _SYMPTOMS:
        page = await read(toolbox, logs_tool, {"messageContains": symptom, "limit": 2})
        if page["logs"]:
            return kind, page["logs"]
    return "unknown", []
