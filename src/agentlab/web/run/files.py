"""The files that a run made. An agent wrote them, so none is ever part of this site."""

import base64
from dataclasses import dataclass
from pathlib import PurePosixPath
from urllib.parse import quote

from starlette.responses import Response

from agentlab.core.attachments import PNG_SIGNATURE
from agentlab.store.saved_run import SavedRun

# `sandbox` gives the page an origin of its own, so its scripts can draw a chart and nothing more.
_SANDBOX_POLICY = (
    "sandbox allow-scripts; default-src 'none'; script-src 'unsafe-inline' 'unsafe-eval'; "
    "style-src 'unsafe-inline'; img-src 'self' data: blob:; form-action 'none'; base-uri 'none'; "
    "frame-ancestors 'none'"
)
_TEXT = "text/plain; charset=utf-8"
_OPENED_AS = {
    ".html": "text/html; charset=utf-8",
    ".png": "image/png",
    ".svg": "image/svg+xml",
    **dict.fromkeys((".csv", ".json", ".jsonl", ".log", ".md", ".py", ".sql", ".txt"), _TEXT),
}


@dataclass(frozen=True)
class ListedFile:
    name: str
    href: str
    content: bytes

    @property
    def opens(self) -> bool:
        return _media_type(self.name) is not None

    @property
    def is_picture(self) -> bool:
        return _media_type(self.name) == "image/png" and self.content.startswith(PNG_SIGNATURE)

    @property
    def inlined(self) -> str:
        return f"data:image/png;base64,{base64.b64encode(self.content).decode()}"


def list_files(run: SavedRun) -> list[ListedFile]:
    return [
        ListedFile(name, f"/runs/{run.header.id}/files/{quote(name, errors='replace')}", content)
        for name, content in run.files.items()
    ]


def file_reply(name: str, content: bytes, *, download: bool) -> Response:
    opened_as = None if download else _media_type(name)
    saved_as = quote(PurePosixPath(name).name, safe="", errors="replace")
    headers = {
        "Content-Security-Policy": _SANDBOX_POLICY,
        "Content-Disposition": f"{'inline' if opened_as else 'attachment'}; "
        f"filename*=UTF-8''{saved_as}",
    }
    return Response(content, headers=headers, media_type=opened_as or "application/octet-stream")


def _media_type(name: str) -> str | None:
    return _OPENED_AS.get(PurePosixPath(name).suffix.lower())
