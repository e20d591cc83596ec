"""Keep what a receipt needs of an HTTP message, in flat memory and without its credentials.

Of the headers, a receipt keeps `Location`, `Retry-After` and the hash of an idempotency key.
"""

import base64
import hashlib
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from time import time
from typing import Any
from urllib.parse import parse_qsl

from agentlab.checks.http_effects import flatten
from agentlab.core.canonical import parse_json, sha256
from agentlab.core.matching import as_text

Headers = Sequence[tuple[bytes, bytes]]

MAX_KEPT_BYTES = 256 * 1024

_OF_ONE_CONNECTION = {
    *(b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization"),
    *(b"te", b"trailer", b"upgrade", b"expect"),
}
_KEY = re.compile(r"idempot|dedup|^client(request)?token$|^paypalrequestid$")
_CREDENTIAL = re.compile(rb"(?i)auth|token|secret|key|passw|signature|session|credential")
_SHORTEST_CREDENTIAL = 8


class BodySample:
    """The start of a body, with the size and the hash of all of it."""

    def __init__(self, headers: Headers) -> None:
        self.headers, self.start, self.size = headers, bytearray(), 0
        self._hash = hashlib.sha256()

    def add(self, chunk: bytes) -> None:
        self.start += chunk[: MAX_KEPT_BYTES - len(self.start)]
        self.size += len(chunk)
        self._hash.update(chunk)

    @property
    def is_whole(self) -> bool:
        return self.size == len(self.start)

    @property
    def plain(self) -> bytes:
        """The start with any gzip or deflate undone, cut at one byte over the limit."""
        if header(self.headers, "content-encoding") in ("gzip", "deflate"):
            with suppress(zlib.error):
                return zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(
                    self.start, MAX_KEPT_BYTES + 1
                )
        return bytes(self.start)

    def parsed(self) -> Any:
        """Read the body as JSON, a form or text. Describe one that is long or binary."""
        if not self.size:
            return None
        if self.is_whole and len(plain := self.plain) <= MAX_KEPT_BYTES:
            with suppress(ValueError):
                return parse_json(plain, max_depth=50)
            kind = header(self.headers, "content-type") or ""
            with suppress(UnicodeDecodeError):
                if "x-www-form-urlencoded" in kind:
                    return dict(parse_qsl(plain.decode(), keep_blank_values=True))
                if "multipart" not in kind:  # Its boundary is new in each request.
                    return plain.decode()
        return {"bytes": self.size, "sha256": self._hash.hexdigest()}


def header(headers: Headers, name: str) -> str | None:
    wanted = name.encode()
    return next((v.decode("latin-1") for n, v in headers if n.lower() == wanted), None)


def end_to_end(headers: Headers) -> list[tuple[bytes, bytes]]:
    """Leave out the headers that belong to one connection."""
    named = (header(headers, "connection") or "").lower().encode("latin-1").replace(b" ", b"")
    dropped = _OF_ONE_CONNECTION | set(named.split(b",")) - {
        b"content-length",
        b"transfer-encoding",
    }
    return [(name, value) for name, value in headers if name.lower() not in dropped]


def key_sha256(headers: Headers, fields: Any, own_name: str | None) -> str | None:
    """Hash a request's idempotency key, from a header or a field. `own_name` is the case's."""
    given = [(n.decode("latin-1"), v.decode("latin-1")) for n, v in headers]
    for name, value in [*given, *flatten(fields).items()]:
        last = name.rpartition(".")[2].lower()
        if value != "" and (
            last == (own_name or "?").lower() or _KEY.search(re.sub(r"\W|_", "", last))
        ):
            return sha256(as_text(value).encode(errors="replace"))[:16]
    return None


def credentials_in(headers: Headers) -> Iterator[str]:
    """Yield the secrets in some headers, so that they can be redacted wherever they are echoed."""
    for name, value in headers:
        text, found = value.decode("latin-1"), []
        if name.lower() in (b"cookie", b"set-cookie"):
            pairs = text.split(";")[: None if name.lower() == b"cookie" else 1]
            found = [pair.partition("=")[2].strip() for pair in pairs]
        elif _CREDENTIAL.search(name) and not re.search(
            rb"(?i)idempot|authenticate|access-control", name
        ):
            found = [text.rpartition(" ")[2]]
            if text.lower().startswith("basic "):
                with suppress(ValueError):
                    found.append(base64.b64decode(found[0]).decode().partition(":")[2])
        yield from (each for each in found if len(each) >= _SHORTEST_CREDENTIAL)


def retry_after(headers: Headers) -> float | None:
    """Read `Retry-After`, as seconds or as a date."""
    if (value := header(headers, "retry-after")) is None:
        return None
    if re.fullmatch(r"\d{1,9}(\.\d+)?", value.strip()):
        return float(value)
    with suppress(ValueError, OverflowError):
        return round(max(parsedate_to_datetime(value).timestamp() - time(), 0), 3)
    return None
