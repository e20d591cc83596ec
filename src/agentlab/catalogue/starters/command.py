"""A rule-based agent that solves the case missing-config. Put your own in place of `main`."""

import json
import os
import re
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import Request, urlopen


def call(route: str, query: dict[str, str] | None = None, body: Any = None) -> Any:
    """Call a tool: a read with a query, or a write with a body. The route "" lists the tools."""
    request = Request(
        f"{os.environ['AGENTLAB_URL']}/api/tools{route}?{urlencode(query or {})}",
        data=None if body is None else json.dumps(body).encode(),
        headers={"Authorization": f"Bearer {os.environ['AGENTLAB_TOKEN']}"},
    )
    try:
        return json.load(urlopen(request))
    except HTTPError as refusal:
        raise SystemExit(f"{route} gave {refusal.code}: {refusal.read().decode()}") from None


def main(task: str) -> None:
    named = re.search(r"[Dd]eployment (\w+)", task)
    logs = call("/get-logs", {"deploymentId": named[1] if named else ""})["logs"]
    errors = [log for log in logs if log["level"] == "error"]
    key = re.search(r"[A-Z_]{3,}", errors[0]["message"]) if errors else None
    answer = {
        "diagnosis": errors[0]["message"] if errors else "Nothing failed.",
        "evidenceIds": [log["id"] for log in errors or logs],
        "uncertainty": "Only the errors were weighed.",
        "outcome": {
            "state": "failed" if errors else "healthy",
            "cause": "missing_configuration" if key else "other" if errors else "none",
            "configurationKey": key and key[0],
        },
    }
    call("/submit-answer", body=answer)


if __name__ == "__main__":
    main(os.environ["AGENTLAB_TASK"])
