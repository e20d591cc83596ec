"""The files of a run: where a world keeps them, and a picture that a tool shows to its agent."""

import base64
import binascii
import re
from typing import Any, Literal, Protocol, Self

from agentlab.core.models import Json, Model

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"

_SIGNATURES = {
    "image/png": re.escape(PNG_SIGNATURE),
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}
_SHORTEST_REPEATED = 100


class Shelf(Protocol):
    """Files by hash, within the current transaction, so that a trial's state holds only names."""

    def put(self, content: bytes) -> str: ...

    def get(self, sha256: str) -> bytes: ...

    def attach(self, name: str, content: bytes) -> None:
        """Make it part of the run, to be sealed, exported and shown. A later one replaces it."""


class NoShelf:
    """Of a trial that is only looked at, as when its tools are listed."""

    def put(self, content: bytes) -> str:
        raise LookupError("this trial has no shelf")

    def get(self, sha256: str) -> bytes:
        raise LookupError("this trial has no shelf")

    def attach(self, name: str, content: bytes) -> None:
        raise LookupError("this trial has no shelf")


class Picture(Model):
    """As a reply's `picture`, it reaches models and MCP clients as an image and not as text."""

    media_type: Literal["image/png", "image/jpeg", "image/gif", "image/webp"] = "image/png"
    data: str
    """In base64."""

    @classmethod
    def png(cls, content: bytes) -> Self:
        return cls(data=base64.b64encode(content).decode())

    @property
    def content(self) -> bytes:
        return base64.b64decode(self.data, validate=True)


def without_picture(body: Json) -> tuple[Json, Picture | None]:
    """A reply with only the type left of its picture, and that picture."""
    found = body.get("picture")
    if not (isinstance(found, dict) and set(found) == {"mediaType", "data"}):
        return body, None
    try:
        picture = Picture.model_validate(found)
        if not re.match(_SIGNATURES[picture.media_type], picture.content):
            return body, None
    except (ValueError, binascii.Error):
        return body, None
    return {**body, "picture": {"mediaType": picture.media_type}}, picture


def without_media(body: Json) -> tuple[Json, list[Json]]:
    """A reply with a short note in place of any base64, and that content as MCP content blocks.

    It takes the reply's `picture`, and the images, audio and files among an MCP server's replies.
    """
    body, picture = without_picture(body)
    blocks = (
        [{"type": "image", "mimeType": picture.media_type, "data": picture.data}] if picture else []
    )
    if not (attached := _attachments(body)):
        return body, blocks
    notes = {}
    for block in attached:
        holder, field = _base64_place(block)
        notes[holder[field]] = f"[{len(holder[field]) * 3 // 4:,} bytes, not sent as text]"
    return _replaced(body, notes), [*blocks, *attached]


def put_media_back(body: Json, blocks: list[Json]) -> None:
    """Undo `without_media`, in place."""
    if len(blocks) > len(attached := _attachments(body)):
        body["picture"]["data"] = blocks[0]["data"]
    for note, block in zip(reversed(attached), reversed(blocks), strict=False):
        note.update(block)


def pictures_among(blocks: list[Json]) -> list[Picture]:
    """The content that models can look at. Its own first bytes say what type it is."""
    pictures = []
    for holder, field in map(_base64_place, blocks):
        try:
            content = base64.b64decode(holder[field])
        except ValueError:
            continue
        data = base64.b64encode(content).decode()
        pictures += [
            Picture.model_validate({"mediaType": kind, "data": data})
            for kind, signature in _SIGNATURES.items()
            if re.match(signature, content)
        ]
    return pictures


def _attachments(body: Json) -> list[Json]:
    """The content blocks in an MCP server's replies that hold base64."""
    found = []
    for record in _listed(body.get("replies")):
        for block in _listed(record.get("attachments") if isinstance(record, dict) else None):
            match block:
                case {"type": "image" | "audio", "data": str(), "mimeType": str()}:
                    found.append(block)
                case {"type": "resource", "resource": {"uri": str(), "blob": str()}}:
                    found.append(block)
    return found


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _base64_place(block: Json) -> tuple[Json, str]:
    return (block["resource"], "blob") if block["type"] == "resource" else (block, "data")


def _replaced(value: Any, notes: dict[str, str], field: str = "") -> Any:
    """Servers often repeat the same base64 in their text or their structured content."""
    if isinstance(value, dict):
        return {name: _replaced(part, notes, name) for name, part in value.items()}
    if isinstance(value, list):
        return [_replaced(part, notes) for part in value]
    for data, note in notes.items() if isinstance(value, str) else ():
        if len(data) >= _SHORTEST_REPEATED or (value == data and field in ("data", "blob")):
            value = value.replace(data, note)
    return value
