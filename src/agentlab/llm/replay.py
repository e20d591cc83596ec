"""Record a run's model replies, and replay another run's while the requests are the same."""

import json
from collections.abc import AsyncIterator, Callable
from contextlib import suppress

import httpx2

from agentlab.core.canonical import canonical, sha256
from agentlab.core.models import Model
from agentlab.core.redaction import Redactor

KEY_HEADERS = ("x-api-key", "api-key", "x-goog-api-key", "authorization")

_MAX_REPLY_BYTES = 1 << 20
_SHORTEST_KEY = 8


class _Recorded(Model):
    request_sha256: str
    content_type: str
    body: str


class Tape:
    """The replies of one run. Once a request differs from the earlier run's, all are live."""

    def __init__(self, earlier: bytes | None = None) -> None:
        self._unused = [_Recorded.model_validate(each) for each in json.loads(earlier or b"[]")]
        self._recorded: list[_Recorded] = []
        self._keys: set[str] = set()

    def recorded(self, redactor: Redactor) -> bytes | None:
        """Return the replies to save. One that holds a secret is left out, and asked for again."""
        redactor.add(key for key in self._keys if len(key) >= _SHORTEST_KEY)
        kept = [each for each in self._recorded if redactor.text(each.body) == each.body]
        return canonical(kept) if kept else None

    async def send(
        self, request: httpx2.Request, network: httpx2.AsyncBaseTransport
    ) -> httpx2.Response:
        if request.method != "POST":
            return await network.handle_async_request(request)
        digest = sha256(f"{request.url}\n".encode() + await request.aread())
        self._keys |= {request.headers.get(name, "").rpartition(" ")[2] for name in KEY_HEADERS}
        if same := next((each for each in self._unused if each.request_sha256 == digest), None):
            self._unused.remove(same)
            self._recorded.append(same)
            return httpx2.Response(
                200,
                headers={"content-type": same.content_type},
                stream=httpx2.ByteStream(same.body.encode()),
                extensions={"replayed": True},
            )
        self._unused.clear()
        response = await network.handle_async_request(request)
        if response.status_code == 200:
            assert isinstance(response.stream, httpx2.AsyncByteStream)
            headers = response.headers
            response.stream = _Copied(response.stream, lambda raw: self._keep(digest, headers, raw))
        return response

    def _keep(self, digest: str, headers: httpx2.Headers, raw: bytes) -> None:
        with suppress(httpx2.DecodingError, UnicodeDecodeError):
            body = httpx2.Response(200, headers=headers, content=raw).content.decode()
            kind = headers.get("content-type", "application/json")
            self._recorded.append(_Recorded(request_sha256=digest, content_type=kind, body=body))


def was_replayed(response: httpx2.Response) -> bool:
    return "replayed" in response.extensions


async def send(
    request: httpx2.Request, network: httpx2.AsyncBaseTransport, tape: Tape | None
) -> httpx2.Response:
    return await (tape.send(request, network) if tape else network.handle_async_request(request))


class _Copied(httpx2.AsyncByteStream):
    """Passes a body on as it arrives, and hands over a copy if it ends whole."""

    def __init__(self, stream: httpx2.AsyncByteStream, keep: Callable[[bytes], None]) -> None:
        self._stream, self._keep = stream, keep

    async def __aiter__(self) -> AsyncIterator[bytes]:
        copy = bytearray()
        async for chunk in self._stream:
            copy += chunk[: _MAX_REPLY_BYTES + 1 - len(copy)]
            yield chunk
        if len(copy) <= _MAX_REPLY_BYTES:
            self._keep(bytes(copy))

    async def aclose(self) -> None:
        await self._stream.aclose()
