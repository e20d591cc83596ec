"""Importing bytes as a user's file, and reading back what the capture holds."""

import io
import json

from agentlab.captures.folder import verify_folder
from agentlab.captures.importing.entries import Options
from agentlab.captures.importing.files import Source
from agentlab.captures.importing.importer import import_capture


def imported(captures, content, **options):
    """The summary, and the records of the verified capture."""
    content = content.encode() if isinstance(content, str) else content
    made = import_capture(
        captures, [Source("api.log", lambda: io.BytesIO(content))], Options(**options)
    )
    return made, records_of(captures, made.capture_id)


def records_of(captures, capture_id):
    capture = verify_folder(captures / capture_id)
    assert capture.manifest.whole
    return list(map(json.loads, (capture.folder / "evidence.jsonl").read_bytes().splitlines()))
