"""Write evidence, redacting, numbering and hashing it on the way so that it is not read back."""

import hashlib
import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from json.encoder import encode_basestring_ascii as quoted
from typing import IO, Any

from agentlab.captures.importing.entries import (
    MAX_RECORD_BYTES,
    Entry,
    Exchange,
    FileSummary,
    Found,
    utf8_size,
)
from agentlab.captures.manifest import Artifact
from agentlab.core.canonical import MAX_DEPTH, compact, parse_json
from agentlab.core.captures import HttpObservation, HttpResponse
from agentlab.core.errors import BadInput
from agentlab.core.instants import nanoseconds, stamp
from agentlab.core.redaction import CUES, Redactor
from agentlab.stacks.runtime import TRUNCATED


class BatchRedactor(Redactor):
    """A redactor for many lines at once. All that `own` patterns match is hidden."""

    def __init__(self, own: Sequence[str]) -> None:
        super().__init__(own=[_compiled(pattern) for pattern in own])

    def suspects(self, texts: Sequence[str]) -> Iterable[int]:
        """Return the positions of the texts that could hold a secret, by one search of them all."""
        if self._own:
            return range(len(texts))
        lowered = [text.lower() for text in texts]
        whole, ends = "".join(lowered), list(accumulate(map(len, lowered)))
        found = set()
        for cue in CUES:
            at = -1
            while (at := whole.find(cue, at + 1)) >= 0:
                found.add(bisect_right(ends, at))
        return sorted(found)


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise BadInput(
            "invalid_input",
            f"A pattern to redact is not a regular expression: {error}.",
            "Put a backslash before any of ()[]*+? that is meant literally.",
        ) from None


_BATCH_BYTES = 1 << 16
_LONGEST_LABEL = 1 << 14
"""The limit on a method, an error or a header, so that a request fits one line of evidence."""
_OVERLAP = 1 << 16
"""How far past a cut the redactor reads, to recognise a secret that the cut would split."""
_TIMED_OUT = re.compile(r"timed?[ _]?out", re.IGNORECASE)
_NOT_IN_A_NAME = re.compile(r"[^\w.@-]+")
_NOT_IN_AN_ID = re.compile(r"[^A-Za-z0-9_.-]+")


class Writer:
    """Writes the records of an import to its evidence file."""

    def __init__(self, file: IO[bytes], redactor: BatchRedactor) -> None:
        self._file, self._redactor = file, redactor
        self._digest, self._bytes = hashlib.sha256(), 0
        self._serials: defaultdict[str, int] = defaultdict(int)
        self._names: dict[str, tuple[str, str]] = {}
        self.cut = 0
        """How many texts were cut to the limit of a record."""

    @property
    def artifact(self) -> Artifact:
        digest, records = self._digest.hexdigest(), sum(self._serials.values())
        return Artifact(sha256=digest, bytes=self._bytes, records=records, invalid_lines=0)

    def write(self, name: str, service: str, records: Iterable[Found]) -> FileSummary:
        """Write one file's records. `service` is given to those that name none."""
        formats: Counter[str] = Counter()
        requests = untimed = 0
        earliest, latest = "~", ""
        for batch in _batches(records):
            entries = [record for record in batch if isinstance(record, Entry)]
            unsafe = set(self._redactor.suspects([entry.message for entry in entries]))
            # A record that is too long fills its batch, so it comes last.
            if entries and _too_long(entries[-1].message):
                unsafe.add(len(entries) - 1)
            for position in unsafe:
                entries[position].message = self._safe(entries[position].message)
            self._save(
                [self._log(r, service) if isinstance(r, Entry) else self._request(r) for r in batch]
            )
            formats.update([record.format for record in batch])
            # Without the Z, times in UTC sort as text whatever their precision.
            times = [record.timestamp[:-1] for record in batch if record.timestamp]
            earliest, latest = min([earliest, *times]), max([latest, *times])
            requests += len(batch) - len(entries)
            untimed += len(batch) - len(times)
        return FileSummary(
            name=name,
            format=max(formats, key=formats.__getitem__, default="empty"),
            formats=dict(formats.most_common()),
            logs=sum(formats.values()) - requests,
            observations=requests,
            untimed=untimed,
            started_at=f"{earliest}Z" if latest else None,
            ended_at=f"{latest}Z" if latest else None,
        )

    def _save(self, lines: list[str]) -> None:
        content = "".join(lines).encode()
        self._file.write(content)
        self._digest.update(content)
        self._bytes += len(content)

    def _log(self, entry: Entry, unnamed: str) -> str:
        """Format a log record directly, since building a `LogLine` for each halves the speed."""
        name = entry.service or unnamed
        series, service = self._names.get(name) or self._named(name)
        self._serials[series] = serial = self._serials[series] + 1
        stream = f'"{entry.stream}"' if entry.stream else "null"
        at = f'"{entry.timestamp}"' if entry.timestamp else "null"
        level = f'"level":"{entry.level}",' if entry.level else ""
        return (
            f'{{"kind":"log","id":"{series}-{serial:04d}","service":{service},"stream":{stream},'
            f'"timestamp":{at},{level}"message":{quoted(entry.message)}}}\n'
        )

    def _named(self, name: str) -> tuple[str, str]:
        service = _NOT_IN_A_NAME.sub("-", self._safe(name))[:64].strip("-") or "app"
        series = f"log-{_NOT_IN_AN_ID.sub('-', service).strip('-') or 'app'}"
        self._names[name] = series, quoted(service)
        return self._names[name]

    def _safe(self, text: str) -> str:
        """Redact text, and then cut it to the limit of a record."""
        if not _too_long(text):
            return self._redactor.text(text)
        self.cut += 1
        start = self._redactor.text(text[: MAX_RECORD_BYTES + _OVERLAP], cut=True)
        kept = start.encode(errors="replace")[: MAX_RECORD_BYTES - len(TRUNCATED)]
        return kept.decode(errors="ignore") + TRUNCATED

    def _request(self, seen: Exchange) -> str:
        self._serials["http"] += 1
        ended = None
        if seen.elapsed_ms is not None and not seen.timed_at_end:
            with suppress(OverflowError):
                ended = stamp(nanoseconds(seen.timestamp) + round(seen.elapsed_ms * 1e6))
        why = self._safe(seen.error.message)[:_LONGEST_LABEL] if seen.error else ""
        failure = "timeout" if _TIMED_OUT.search(why) else "network_error"
        record = HttpObservation(
            id=f"http-{self._serials['http']:04d}",
            method=self._safe(seen.method)[:_LONGEST_LABEL],
            path=self._safe(seen.path),
            authenticated=seen.authenticated,
            started_at=seen.timestamp,
            ended_at=ended,
            elapsed_ms=seen.elapsed_ms,
            deadline_ms=None,
            outcome="response" if seen.status else failure,
            response=self._response(seen, seen.status) if seen.status else None,
            error=seen.error and seen.error.model_copy(update={"message": why}),
        )
        absent = {"error" if seen.status else "response"}
        return compact(record.model_dump(exclude=absent)).decode() + "\n"

    def _response(self, seen: Exchange, status: int) -> HttpResponse:
        headers = seen.headers and {
            name: self._safe(value)[:_LONGEST_LABEL] for name, value in seen.headers.items()
        }
        known: dict[str, Any] = {"headers": headers}
        if seen.body:
            text = self._safe(seen.body)
            try:
                # Escapes may have hidden a secret from the first look.
                body = self._redactor.json(parse_json(text, max_depth=MAX_DEPTH // 2))
                known |= {"body_format": "json", "body": body}
            except ValueError:
                known |= {"body_format": "text", "body": text}
        return HttpResponse(status=status, body_bytes=seen.body_bytes, **known)


def _batches(records: Iterable[Found]) -> Iterator[list[Found]]:
    batch: list[Found] = []
    size = 0
    for record in records:
        batch.append(record)
        text = record.message if isinstance(record, Entry) else record.body or record.path
        if (size := size + len(text) + 1) > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _too_long(text: str) -> bool:
    return len(text) > MAX_RECORD_BYTES // 4 and utf8_size(text) > MAX_RECORD_BYTES
