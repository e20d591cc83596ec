"""Send sealed runs to an OTLP/HTTP receiver, one trace for each."""

import json
import logging
import random
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import mktime_tz, parsedate_tz
from urllib.parse import unquote

import httpx2

from agentlab.core.errors import BadInput, HarnessFault, LabError
from agentlab.core.models import Model
from agentlab.core.phrases import counted
from agentlab.core.redaction import Redactor
from agentlab.core.settings import environment
from agentlab.reports.otlp.trace import sendable_parts, spans_of
from agentlab.store.saved_run import SavedRun

log = logging.getLogger(__name__)

HEADERS = "OTEL_EXPORTER_OTLP_HEADERS"
PROTOBUF = "application/x-protobuf"
TIMEOUT = httpx2.Timeout(15, connect=4)
FIRST_BACKOFF_SECONDS = 0.5
_ATTEMPTS = 5
_LONGEST_WAIT_SECONDS = 60
_RETRYABLE_STATUSES = (429, 502, 503, 504)
_RETRYABLE_ERRORS = (httpx2.NetworkError, httpx2.RemoteProtocolError, httpx2.ConnectTimeout)
_PATH = "/v1/traces"
_MAX_REPLY_BYTES = 64 << 10
_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+)\s*=\s*([ -~]*)", re.ASCII)
_CHECK_ADDRESS = "Give the OTLP/HTTP address, such as http://127.0.0.1:6006 for Phoenix."


class SentTrace(Model):
    run_id: str
    trace_id: str
    spans: int
    integrity: str


class Sent(Model):
    traces: list[SentTrace]
    warnings: list[str]


@dataclass(frozen=True)
class Receiver:
    url: str
    headers: dict[str, str] = field(repr=False)

    def client(self) -> httpx2.Client:
        """Make an HTTP client. It uses no proxy for a receiver on this machine."""
        local = httpx2.URL(self.url).host in ("localhost", "127.0.0.1", "::1")
        return httpx2.Client(headers=self.headers, timeout=TIMEOUT, trust_env=not local)

    def post(self, client: httpx2.Client, request: bytes) -> str:
        """Send one request, and return any warning. Raise unless every span was accepted."""
        try:
            reply, body = self._send_with_retries(client, request)
        except httpx2.HTTPError as error:
            why = "it timed out" if isinstance(error, httpx2.TimeoutException) else str(error)
            raise HarnessFault(
                "otlp_unreachable",
                f"{self.url} gave no reply: {self._quoted(why)}.",
                f"Check that it is running. {_CHECK_ADDRESS}",
            ) from None
        kind = reply.headers.get("Content-Type", "")
        if not reply.is_success:
            raise self._refusal(reply.status_code, b"" if "html" in kind else body)
        if (outcome := _outcome(kind, body)) is None:
            raise BadInput(
                "otlp_address", f"{self.url} did not reply as OTLP receivers do.", _CHECK_ADDRESS
            )
        rejected, said = outcome[0], self._quoted(outcome[1])
        if rejected:
            raise HarnessFault(
                "otlp_partial",
                f"{self.url} rejected {counted(rejected, 'span')}: {said or 'it gave no reason'}.",
                "The trace there is incomplete. See the receiver's log and limits.",
            )
        return said

    def _send_with_retries(
        self, client: httpx2.Client, request: bytes
    ) -> tuple[httpx2.Response, bytes]:
        """Retry what OTLP calls retryable. Spans keep their IDs, so a repeat adds nothing new."""
        for attempt in range(_ATTEMPTS - 1):
            wait = FIRST_BACKOFF_SECONDS * 2**attempt * random.uniform(0.8, 1.2)
            try:
                reply, body = self._send(client, request)
            except _RETRYABLE_ERRORS:
                what = "gave no reply"
            else:
                wait = max(wait, _retry_after(reply.headers.get("Retry-After", "")))
                if reply.status_code not in _RETRYABLE_STATUSES or wait > _LONGEST_WAIT_SECONDS:
                    return reply, body
                what = f"answered {reply.status_code}"
            log.warning("%s %s. Trying again in %.1f s.", self.url, what, wait)
            time.sleep(wait)
        return self._send(client, request)

    def _send(self, client: httpx2.Client, request: bytes) -> tuple[httpx2.Response, bytes]:
        body, headers = b"", {"Content-Type": PROTOBUF}
        with client.stream("POST", self.url, content=request, headers=headers) as reply:
            for piece in reply.iter_bytes():
                if len(body := body + piece) > _MAX_REPLY_BYTES:
                    break
        return reply, body

    def _refusal(self, status: int, body: bytes) -> LabError:
        said = self._quoted(body.decode(errors="replace"))
        message = f"{self.url} answered {status}{f': {said}' if said else ''}."
        if status in (401, 403):
            verb = "Check the key" if self.headers else "Put its key"
            return BadInput("otlp_refused", message, f"{verb} in {HEADERS}, as name=value.")
        # A redirect is not followed, since it would take the keys and the run somewhere else.
        if status < 400 or status in (404, 405, 415, 501):
            return BadInput("otlp_address", message, _CHECK_ADDRESS)
        advice = {413: "Raise its limit on a request's size."}
        advice |= dict.fromkeys(_RETRYABLE_STATUSES, "Send again later, or see the receiver's log.")
        return HarnessFault("otlp_refused", message, advice.get(status, "See the receiver's log."))

    def _quoted(self, text: str) -> str:
        """Make a receiver's text safe to show. A refusal may repeat the key."""
        keys = [key for value in self.headers.values() for key in (value, *value.split()[1:])]
        hidden = Redactor(keys).text(text, cut=len(text) > _MAX_REPLY_BYTES)
        plain = " ".join("".join(c if c.isprintable() else " " for c in hidden).split())
        return plain.rstrip(".") if len(plain) <= 300 else f"{plain[:300]}…"


def send_runs(
    runs: Sequence[SavedRun],
    receiver: Receiver,
    *,
    experiment_id: str | None = None,
    progress: Callable[[int], None] = lambda done: None,
) -> Sent:
    """Send each run as a trace. Nothing is sent unless every run may be exported."""
    from agentlab.reports.otlp.wire import requests_for, trace_id

    for run in runs:
        sendable_parts(run)
    traces: list[SentTrace] = []
    warnings: set[str] = set()
    with receiver.client() as client:
        for run in runs:
            run_id, spans = run.header.id, spans_of(run, experiment_id)
            try:
                warnings |= {receiver.post(client, each) for each in requests_for(run_id, spans)}
            except LabError as error:
                if not traces:
                    raise
                done = f"{len(traces):,} of {len(runs):,} runs were sent before that."
                raise type(error)(error.code, f"{error.message} {done}", error.next_step) from None
            traces.append(
                SentTrace(
                    run_id=run_id,
                    trace_id=trace_id(run_id),
                    spans=len(spans),
                    integrity=run.integrity.status,
                )
            )
            progress(len(traces))
    return Sent(traces=traces, warnings=sorted(warnings - {""}))


def receiver_at(address: str) -> Receiver:
    """Check an OTLP address. It is never quoted until it is known to hold no key."""
    try:
        url = httpx2.URL(address.strip())
        url.host.encode("idna")
    except (httpx2.InvalidURL, ValueError):
        url = httpx2.URL()
    if url.scheme not in ("http", "https") or not url.host or not 0 < (url.port or 80) < 65_536:
        raise BadInput("otlp_address", "--otlp is not an http or https address.", _CHECK_ADDRESS)
    if url.userinfo or url.query:
        raise BadInput(
            "otlp_address", "--otlp takes no password or query.", f"Put keys in {HEADERS}."
        )
    base = str(url.copy_with(query=None, fragment=None)).rstrip("/").removesuffix(_PATH)
    return Receiver(base + _PATH, _headers(environment().get(HEADERS, "")))


def _headers(text: str) -> dict[str, str]:
    """Parse the headers variable. The SDK's parser would log a bad entry, key and all."""
    headers = {}
    for number, entry in enumerate(text.split(","), start=1):
        if found := _HEADER.fullmatch(unquote(entry).strip()):
            headers[found[1]] = found[2]
        elif entry.strip():
            raise BadInput(
                "invalid_setting",
                f"Entry {number} of {HEADERS} cannot be read.",
                "Write name=value, in ASCII, with commas between entries.",
            )
    return headers


def _retry_after(header: str) -> float:
    """Parse `Retry-After`, a number or a date, as seconds. Return 0 if there is none."""
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", header):
        return float(header)
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(header):
            return mktime_tz(date) - time.time()
    return 0


def _outcome(kind: str, body: bytes) -> tuple[int, str] | None:
    """Read how many spans a receiver rejected, and its message.

    Some receivers reply in JSON, whatever they were sent.
    """
    from agentlab.reports.otlp.wire import read_reply

    if "json" in kind and body:
        try:
            partial = json.loads(body).get("partialSuccess") or {}
            return int(partial.get("rejectedSpans", 0)), str(partial.get("errorMessage", ""))
        except (ValueError, TypeError, AttributeError, RecursionError):
            return None
    return None if "html" in kind else read_reply(body)
