"""Store the files of a run, and separate pictures and other media from a tool's reply."""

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


class FileStore(Protocol):
    """Stores files by hash in the current transaction, so that a trial's state holds only names."""

    def put(self, content: bytes) -> str: ...

    def get(self, sha256: str) -> bytes: ...

    def attach(self, name: str, content: bytes) -> None:
        """Add a file to the run, to be sealed, exported and shown. It replaces any of its name."""


class NoFileStore:
    """The store of a trial that is only inspected, as when its tools are listed."""

    def put(self, content: bytes) -> str:
        raise LookupError("this trial has no file store")

    def get(self, sha256: str) -> bytes:
        raise LookupError("this trial has no file store")

    def attach(self, name: str, content: bytes) -> None:
        raise LookupError("this trial has no file store")


class Picture(Model):
    """An image in a reply's `picture`. Models and MCP clients get it as an image, not as text."""

    media_type: Literal["image/png", "image/jpeg", "image/gif", "image/webp"] = "image/png"
    data: str
    """The image's bytes in base64."""

    @classmethod
    def png(cls, content: bytes) -> Self:
        return cls(data=base64.b64encode(content).decode())

    @property
    def content(self) -> bytes:
        return base64.b64decode(self.data, validate=True)


def without_picture(body: Json) -> tuple[Json, Picture | None]:
    """Split a reply into its picture, and the rest with only the picture's type left."""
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
    """Split a reply into its text, with notes in place of base64, and MCP content blocks.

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
    """Return the blocks that models can view, with each one's type read from its first bytes."""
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
    """List the content blocks in an MCP server's replies that hold base64."""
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
    """Replace base64 with its note everywhere, since servers often repeat it in their text."""
    if isinstance(value, dict):
        return {name: _replaced(part, notes, name) for name, part in value.items()}
    if isinstance(value, list):
        return [_replaced(part, notes) for part in value]
    for data, note in notes.items() if isinstance(value, str) else ():
        if len(data) >= _SHORTEST_REPEATED or (value == data and field in ("data", "blob")):
            value = value.replace(data, note)
    return value
