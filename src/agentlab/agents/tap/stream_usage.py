"""Ask for the usage of a chat stream, and hide the extra chunk from a program that did not."""

import json
import re
from contextlib import suppress

_END_OF_EVENT = re.compile(rb"\r\n\r\n|\n\n|\r\r")


def asking_for_usage(path: str, content: bytes) -> bytes | None:
    """The request with `include_usage`, or None if it is no chat stream or already has that."""
    if not path.endswith("/completions"):
        return None
    with suppress(ValueError, RecursionError, AttributeError, TypeError):
        body = json.loads(content)
        options = body.get("stream_options") or {}
        if body.get("stream") is True and not options.get("include_usage"):
            body["stream_options"] = {**options, "include_usage": True}
            return json.dumps(body, allow_nan=False).encode()
    return None


def refuses_the_option(status: int, body: object) -> bool:
    return status >= 400 and bool(re.search("stream_options|include_usage", str(body)))


class UsageChunkFilter:
    """Passes each event of a stream on byte for byte, except one that holds usage and no choice."""

    def __init__(self) -> None:
        self._unfinished = b""

    def feed(self, chunk: bytes) -> bytes:
        text, start, kept = self._unfinished + chunk, 0, []
        for end in _END_OF_EVENT.finditer(text, max(0, len(self._unfinished) - 3)):
            event, start = text[start : end.end()], end.end()
            kept.append(b"" if _is_only_usage(event) else event)
        self._unfinished = text[start:]
        return b"".join(kept)

    def finish(self) -> bytes:
        return b"" if _is_only_usage(self._unfinished) else self._unfinished


def _is_only_usage(event: bytes) -> bool:
    with suppress(ValueError, RecursionError, AttributeError):
        part = json.loads(event.partition(b"data:")[2])
        return bool(part.get("usage")) and not (part.get("choices") or part.get("error"))
    return False
