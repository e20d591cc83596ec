"""Synthetic captures, built record by record. None of them is a recording of anything.

capture = write_capture(lab.settings.captures, [ready(0), failing(1), log("down"), ready(2)])
run(lab, case_for_capture(capture.name, lab.settings))
"""

import io
import itertools
from collections import Counter

from agentlab.captures.manifest import CONTROLLER, EVIDENCE, MANIFEST
from agentlab.captures.scan import scan_controller, scan_evidence
from agentlab.core.canonical import compact
from agentlab.core.instants import SECOND, nanoseconds, stamp

START = nanoseconds("2026-01-02T03:04:05Z")
WATCH = {
    "path": "/feed",
    "authenticated": True,
    "ready": {"status": 200, "fields": {"status": "ready"}, "lists": ["articles"]},
}
READY_BODY = {"status": "ready", "articles": []}
CONTROLLER_SECRET = "the controller stopped the database"


def at(seconds, plus_ns=0):
    """An instant, counted from the start of the capture."""
    return stamp(START + round(seconds * SECOND) + plus_ns)


def request(second, status, body=None, *, truncated=False, **fields):
    """It takes half a second. With no status, it got no response. `fields` are the record's own."""
    response = {
        "status": status,
        "headers": {},
        "bodyFormat": "text" if isinstance(body, str) else "json",
        "body": body,
        "bodyBytes": len(compact(body)),
        "bodyTruncated": truncated,
    }
    error = {"name": "ReadTimeout", "code": None, "message": "No response came."}
    return {
        "kind": "http",
        "method": "GET",
        "path": "/feed",
        "authenticated": True,
        "startedAt": at(second),
        "endedAt": at(second + 0.5),
        "elapsedMs": 500,
        "deadlineMs": 5000,
        "outcome": "response" if status else "timeout",
        **({"response": response} if status else {"error": error}),
        **fields,
    }


def ready(second, **fields):
    return request(second, 200, READY_BODY, **fields)


def failing(second, **fields):
    return request(second, 503, {"error": "unavailable"}, **fields)


def unanswered(second, **fields):
    return request(second, None, **fields)


def log(message, service="api", **fields):
    line = {"service": service, "stream": "stderr", "timestamp": at(0), "message": message}
    return {"kind": "log", **line, **fields}


def outage():
    """http-0001 is ready, 0002 a 503, 0003 unanswered, 0004 ready again; then log-api-0001."""
    return [ready(0), failing(1), unanswered(2), ready(3), log("Cannot reach the database.")]


def numbered(records):
    """With IDs such as http-0001 and log-api-0001, for those that have none."""
    counts = Counter()
    result = []
    for record in records:
        family = "http" if record["kind"] == "http" else f"log-{record['service']}"
        counts[family] += 1
        result.append({"kind": record["kind"], "id": f"{family}-{counts[family]:04d}", **record})
    return result


def write_capture(root, records=None, *, watch=WATCH, extra_lines=b"", cause=None, **manifest):
    """A new capture's folder under `root`; its name is the ID. `manifest` replaces fields."""
    names = (f"20260102T030405Z-{number:06x}" for number in itertools.count(1))
    folder = next(root / name for name in names if not (root / name).exists())
    folder.mkdir(parents=True)
    lines = [compact(each) + b"\n" for each in numbered(outage() if records is None else records)]
    evidence = b"".join(lines) + extra_lines
    controller = compact({"kind": "action", "detail": CONTROLLER_SECRET}) + b"\n"
    if cause:
        controller += compact({"kind": "cause", "cause": cause}) + b"\n"
    described = {
        "version": 1,
        "captureId": folder.name,
        "app": "daily",
        "status": "completed",
        "settings": {"watch": watch},
        "window": {"startedAt": at(0), "endedAt": at(60)},
        "outcomes": {},
        "cleanup": {},
        "environment": {"synthetic": True},
        "redactions": {},
        "artifacts": {
            EVIDENCE: scan_evidence(io.BytesIO(evidence)),
            CONTROLLER: scan_controller(io.BytesIO(controller)),
        },
        **manifest,
    }
    (folder / EVIDENCE).write_bytes(evidence)
    (folder / CONTROLLER).write_bytes(controller)
    (folder / MANIFEST).write_bytes(compact(described))
    return folder
