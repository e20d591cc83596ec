"""The files of a run: where a world keeps them, and a picture that a tool shows to its agent."""

import base64
import binascii
from typing import Literal, Protocol, Self

from agentlab.contracts.models import Json, Model

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"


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

    media_type: Literal["image/png"] = "image/png"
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
        if not picture.content.startswith(PNG_SIGNATURE):
            return body, None
    except (ValueError, binascii.Error):
        return body, None
    return {**body, "picture": {"mediaType": picture.media_type}}, picture
