"""Send one request, and record what an outside observer saw."""

import asyncio
import codecs
import errno
import ssl
import time
from contextlib import suppress

import httpx2

from agentlab.core.canonical import parse_json
from agentlab.core.captures import HttpError, HttpObservation, HttpResponse
from agentlab.core.instants import stamp
from agentlab.core.redaction import Redactor

MAX_BODY_BYTES = 16 << 10

_KEPT_HEADERS = ("content-type", "content-length", "content-encoding", "retry-after")
_MAX_BODY_DEPTH = 50


def observe(
    record_id: str, url: str, path: str, *, bearer: str | None, seconds: float, redactor: Redactor
) -> HttpObservation:
    """GET `path` on a connection of its own. `seconds` bounds all of it, the body included."""
    response = error = None
    started, clock = time.time_ns(), time.monotonic_ns()
    try:
        reply, body = asyncio.run(asyncio.wait_for(_get(url + path, bearer), seconds))
        response = _response(reply, body, redactor)
    except TimeoutError:
        error = HttpError(name="TimeoutError", message=f"No complete response in {seconds:g} s.")
    except httpx2.TransportError as failure:
        error = _network_error(failure)
    elapsed = time.monotonic_ns() - clock
    timed_out = error is not None and error.name == "TimeoutError"
    return HttpObservation(
        id=record_id,
        method="GET",
        path=path,
        authenticated=bearer is not None,
        started_at=stamp(started),
        ended_at=stamp(started + elapsed),
        elapsed_ms=round(elapsed / 1e6, 1),
        deadline_ms=round(seconds * 1000),
        outcome="response" if response else "timeout" if timed_out else "network_error",
        response=response,
        error=error,
    )


def summary(seen: HttpObservation) -> str:
    result = seen.response.status if seen.response else seen.outcome.replace("_", " ")
    return f"{seen.method} {seen.path} {result} in {seen.elapsed_ms:.0f} ms"


async def _get(url: str, bearer: str | None) -> tuple[httpx2.Response, bytes]:
    headers = {"Accept-Encoding": "identity", "Connection": "close"}
    if bearer is not None:
        headers["Authorization"] = f"Bearer {bearer}"
    # The stack speaks plain HTTP, and loading certificates would count as the request's time.
    no_roots = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    async with (
        httpx2.AsyncClient(trust_env=False, timeout=None, verify=no_roots) as client,
        client.stream("GET", url, headers=headers) as reply,
    ):
        body = b""
        async for chunk in reply.aiter_raw():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                break
        return reply, body


def _response(reply: httpx2.Response, raw: bytes, redactor: Redactor) -> HttpResponse:
    cut = len(raw) > MAX_BODY_BYTES
    kept = raw[:MAX_BODY_BYTES]
    # A character split by the cut is dropped, or it would hide a secret's start from the redactor.
    text = codecs.getincrementaldecoder("utf-8")("replace").decode(kept, final=not cut)
    body, is_json = text, False
    if not cut:
        with suppress(ValueError):
            body, is_json = parse_json(text, max_depth=_MAX_BODY_DEPTH), True
    return HttpResponse(
        status=reply.status_code,
        headers={name: reply.headers[name] for name in _KEPT_HEADERS if name in reply.headers},
        body_format="json" if is_json else "text",
        body=redactor.json(body) if is_json else redactor.text(text, cut=cut),
        body_bytes=len(kept),
        body_truncated=cut,
    )


def _network_error(failure: httpx2.TransportError) -> HttpError:
    cause: BaseException | None = failure
    while cause and not (isinstance(cause, OSError) and cause.errno):
        cause = cause.__cause__ or cause.__context__
    code = errno.errorcode.get(cause.errno or 0) if isinstance(cause, OSError) else None
    name = type(failure).__name__
    return HttpError(name=name, code=code, message=str(failure) or str(cause or name))
