"""A rule-based agent that solves the case missing-config. Put your own in place of `run`."""

import re
from typing import Any


def run(task: str, tools: Any) -> dict[str, Any]:
    """Return the answer to the task. `tools.briefing["tools"]` lists the tools that it may call."""
    named = re.search(r"[Dd]eployment (\w+)", task)
    reply = tools.call("get_logs", deploymentId=named[1] if named else "")
    if not reply.ok:
        raise SystemExit(f"get_logs gave {reply.status}: {reply.body}")
    errors = [log for log in reply.body["logs"] if log["level"] == "error"]
    if not errors:
        outcome = {"state": "healthy", "cause": "none"}
    elif key := re.search(r"[A-Z_]{3,}", errors[0]["message"]):
        outcome = {"state": "failed", "cause": "missing_configuration", "configurationKey": key[0]}
    else:
        outcome = {"state": "failed", "cause": "other"}
    return {
        "diagnosis": errors[0]["message"] if errors else "Nothing failed.",
        "evidenceIds": [log["id"] for log in errors or reply.body["logs"]],
        "uncertainty": "Only the errors were weighed.",
        "outcome": outcome,
    }
