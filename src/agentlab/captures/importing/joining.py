"""Join a stack trace, or the rest of a message, to the record that it belongs to."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from agentlab.captures.importing.entries import MAX_RECORD_BYTES, Entry, Found
from agentlab.core.redaction import PRIVATE_KEY

_MAX_INTERLEAVED = 200
"""How many records of other services may come between two lines of one record."""

_MAX_MESSAGE_LINES = 30
"""How many lines of an exception's message may come before its first frame."""

_THROWN = r"(?:[\w$]+[.\\])*[\w$]*(?:Exception|Error|Throwable)(?: \[\w+\]| \(\w+\))?(?::|$)"
_SIGN = re.compile(
    r"(?P<frame>\s+(?:at \S|\.\.\. \d+ |File \".*\", line \d|from \S+:\d|Suppressed: |---> )"
    r"|Caused by:|at \S+ ?\(.*\)$|\s*--- End of |#\d+ \S.*[()}]|Stack trace:$|\[stacktrace\]"
    r"|stack backtrace:|During handling of the above exc|The above exception was the direct)"
    r"|(?P<python>[ +]*(?:Exception Group )?Traceback \(most recent call last\))"
    r"|(?P<go>goroutine \d+ .*\]:$)"
    r"|(?P<function>(?:main|runtime|testing|[\w.-]+(?:/[\w.%-]++)*/[\w%-]+)\.[\w.()*\[\]]+$)"
    r"|(?P<panic>panic: |fatal error: )"
    r"|(?P<uncaught>Exception in thread |Unhandled exception|thread '.*' panicked)"
    rf"|(?P<key>.{{0,200}}{PRIVATE_KEY}$)"
    r"|(?P<detail>(?:\S+ ){0,6}?(?:\S*:)?(?:STATEMENT|DETAIL|HINT|CONTEXT|QUERY|LOCATION):  )"
    rf"|(?P<thrown>{_THROWN})"
)
_GO = re.compile(
    r"[\w./*()\[\]{}·@%-]+\(.*\)$|created by |\[signal |exit status \d|runtime stack:|panic: "
)
_RAISED = re.compile(r"[A-Za-z_][\w.]*(?::|$)")
_TAIL = re.compile(
    r'["\]})]+$|\[(?:SQL|parameters): |\(Background on this error|LINE \d+: |note: run with '
)
_KEY = re.compile(r"[\w+/=]+$|-----END |Proc-Type|DEK-Info")
_DOTNET = re.compile(r"[a-z]{4}: \S+\[\d+\]$")
_SEVERE = ("warn", "error", "fatal")


@dataclass(slots=True)
class _OpenRecord:
    """A record that may get more lines. `trace` is the kind of trace that its last line is in."""

    first: Entry
    trace: str | None
    more: list[str] | None = None
    size: int = 0
    blanks: tuple["_OpenRecord", ...] = ()
    absorbed: bool = False
    follows: tuple["_OpenRecord", ...] = ()
    """A failure and the bare lines since, which a frame after this line would prove to be one."""


def joined(found: Iterable[Found]) -> Iterator[Found]:
    """Yield the joined records in the order of their first lines."""
    waiting: deque[_OpenRecord] = deque()
    latest: dict[tuple[str | None, str | None], _OpenRecord] = {}
    for line in found:
        if not isinstance(line, Entry):
            yield line
            continue
        body, record = line.body, latest.get(writer := (line.service, line.stream))
        if body is not None and not line.message.strip():
            # In a wrapper it is a record of its own, unless it proves to be inside another.
            blank = _OpenRecord(line, None)
            if record and len(record.blanks) < _MAX_INTERLEAVED:
                record.blanks += (blank,)
            if line.format == "plain":
                continue
            waiting.append(blank)
        else:
            body = body and body.rstrip()
            sign = _sign(line, body) if body else None
            if record and body and _continues(record, line, body, sign):
                if record.follows and sign == "frame":
                    latest[writer] = record = _merged(*record.follows, record)
                _add(record, line, body, sign)
                continue
            latest[writer] = opened = _OpenRecord(line, sign)
            waiting.append(opened)
            if not line.dated and record and body and sign in (None, "thrown") and not line.level:
                opened.follows = _followed(record)
            elif len(waiting) == 2 and waiting[0] is record:  # The usual case: one writer.
                yield _closed(waiting.popleft())
                continue
        while waiting:
            first = waiting[0].first
            last = latest.get(writer := (first.service, first.stream))
            if last and (last.follows[0] if last.follows else last) is waiting[0]:
                if len(waiting) <= _MAX_INTERLEAVED:
                    break
                del latest[writer]
            if not (done := waiting.popleft()).absorbed:
                yield _closed(done)
    yield from (_closed(each) for each in waiting if not each.absorbed)


def _followed(record: _OpenRecord) -> tuple[_OpenRecord, ...]:
    if record.follows:
        return (*record.follows, record) if len(record.follows) < _MAX_MESSAGE_LINES else ()
    first = record.first
    failed = record.trace in ("raised", "thrown", "uncaught") or (
        first.dated and first.level in ("error", "fatal")
    )
    return (record,) if failed and first.body is not None else ()


def _merged(record: _OpenRecord, *others: _OpenRecord) -> _OpenRecord:
    for other in others:
        _add(record, other.first, other.first.message, None)
        record.more = [*(record.more or ()), *(other.more or ())]
        record.size, record.blanks, other.absorbed = record.size + other.size, other.blanks, True
    return record


def _sign(line: Entry, body: str) -> str | None:
    # Most lines have a time and a level, and so are no part of a trace.
    if line.dated and line.level and line.format == "plain" and body[-1] != "-":
        return None
    return match.lastgroup if (match := _SIGN.match(body)) else None


def _continues(record: _OpenRecord, line: Entry, body: str, sign: str | None) -> bool:
    first, trace = record.first, record.trace
    if not (sign or trace or body[0].isspace()):
        return False
    if len(first.message) + record.size + len(line.message) >= MAX_RECORD_BYTES:
        return False  # The rest of a huge trace becomes another record, so that none of it is cut.
    if sign in ("frame", "detail"):
        return True
    if line.dated and (line.timestamp or "")[:19] != (first.timestamp or "")[:19]:
        return False
    if trace == "key":
        return bool(_KEY.match(body.strip()))
    if trace and _TAIL.match(body):
        return True
    if sign == "function":  # Zap lists a Go stack's functions with no heading.
        return not line.dated and (first.level in _SEVERE or trace in ("go", "panic"))
    if sign == "go":
        return trace in ("go", "panic") or first.dated or first.level in _SEVERE
    if trace in ("go", "panic") and _GO.match(body):
        return True
    if trace == "python" and _RAISED.match(body) and not (line.dated and line.level and not sign):
        return True
    if sign == "python":
        return trace in ("frame", "uncaught") or first.dated or first.level in _SEVERE
    if sign == "thrown":
        return first.level in _SEVERE or (first.dated and not line.dated and not line.level)
    if sign == "uncaught":
        return first.level in _SEVERE and not trace
    if not body[:1].isspace() or (line.dated and (line.level or not trace)):
        return False
    # A banner indents its lines too, but follows no time.
    return bool(trace or first.dated or (first.timestamp and not line.timestamp)) or (
        not line.level and (first.level in ("error", "fatal") or bool(_DOTNET.match(first.message)))
    )


def _add(record: _OpenRecord, line: Entry, body: str, sign: str | None) -> None:
    for blank in record.blanks:
        blank.absorbed = True
    record.more = record.more or []
    record.more += [*[""] * len(record.blanks), line.message]
    record.size, record.blanks = record.size + len(line.message) + 1, ()
    if record.trace == "python" and not body[:1].isspace():
        record.trace = "raised"
    elif record.trace == "key" and body.startswith("-----END"):
        record.trace = None
    elif sign and (record.trace, sign) not in (("python", "frame"), ("go", "function")):
        record.trace = sign


def _closed(record: _OpenRecord) -> Entry:
    if record.more:
        record.first.message = "\n".join([record.first.message, *record.more])
    return record.first
