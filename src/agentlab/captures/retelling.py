"""Show a recording differently for each seed, with an error and its traceback as one record."""

import functools
import io
import json
import random
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from agentlab.captures.folder import Capture, index_evidence
from agentlab.captures.importing import entries
from agentlab.captures.importing.joining import joined
from agentlab.captures.index import Entry
from agentlab.core.canonical import compact
from agentlab.core.captures import level_in
from agentlab.core.instants import SECOND, nanoseconds, stamp
from agentlab.core.models import Json

_TIMES = ("timestamp", "startedAt", "endedAt")
_LONGEST_SHIFT = 30 * 86_400
_NAMES = {"api": ("api", "backend", "server"), "gateway": ("gateway", "edge", "proxy")}


def with_whole_errors(records: Sequence[Json]) -> list[Json]:
    """Join each log line's continuation to it. The first line's ID stands for the whole."""
    lines = {
        record["id"]: entries.Entry(
            "plain",
            record["message"],
            record["timestamp"],
            level := level_in(record["message"]),
            record["service"],
            record["stream"],
            body=record["message"],
            dated=bool(level),
        )
        for record in records
        if record["kind"] == "log"
    }
    kept = set(map(id, joined(lines.values())))
    return [
        record if line is None else record | {"message": line.message, "level": line.level}
        for record in records
        if (line := lines.get(record["id"])) is None or id(line) in kept
    ]


@dataclass(frozen=True, eq=False)
class Retold(Capture):
    """It keeps the ID and hashes of the capture that it is made from."""

    content: bytes

    def read(self, entries: Iterable[Entry]) -> Iterator[Json]:
        return (
            json.loads(self.content[each.offset : each.offset + each.length]) for each in entries
        )


@functools.lru_cache(maxsize=64)
def retold(capture: Capture, seed: int) -> Retold:
    """Give the records other IDs, names and times, and begin elsewhere before the first failure."""
    chance = random.Random(f"{capture.pins.evidence} {seed}")
    records = list(_without_echoes(_whole_records(capture)))
    routine = next((n for n, record in enumerate(records) if not _is_routine(record)), len(records))
    del records[: chance.randint(0, routine // 2)]
    shift = chance.randrange(_LONGEST_SHIFT) * SECOND
    for record, number in zip(records, chance.sample(range(16**8), len(records)), strict=True):
        record["id"] = f"{record['kind']}-{number:08x}"
        record |= {
            key: stamp(nanoseconds(record[key]) - shift) for key in _TIMES if record.get(key)
        }
    for name, choices in _NAMES.items():
        _rename(records, name, chance.choice(choices))
    return _holding(records, capture)


def _rename(records: Iterable[Json], service: str, new: str) -> None:
    """Rename a service where it is the source of a line, its logger or its file."""
    in_text = re.compile(rf"(?<=[./ ]){service}(?=: |\.py| exited)")
    for record in (each for each in records if each["kind"] == "log"):
        record["message"] = in_text.sub(new, record["message"])
        record["service"] = new if record["service"] == service else record["service"]


@functools.lru_cache(maxsize=4)
def with_errors_joined(capture: Capture) -> Retold:
    """Change nothing else, so that each record keeps the ID and time of its first line."""
    return _holding(_whole_records(capture), capture)


def _whole_records(capture: Capture) -> list[Json]:
    in_order = sorted(
        (index[at] for index in (capture.logs, capture.observations) for at in range(len(index))),
        key=lambda entry: entry.offset,
    )
    return with_whole_errors(list(capture.read(in_order)))


def _holding(records: Iterable[Json], capture: Capture) -> Retold:
    content = b"".join(compact(record) + b"\n" for record in records)
    found = index_evidence(io.BytesIO(content), capture.manifest.settings.watch)[0]
    same = capture.folder, capture.manifest, capture.pins, capture.stamp
    return Retold(*same, found.logs, found.observations, found.failed_until, capture.cause, content)


def _without_echoes(records: Iterable[Json]) -> Iterator[Json]:
    """Leave out a line that only repeats its service's last, or any sample would hit it."""
    last: dict[str, str] = {}
    for record in records:
        if record["kind"] == "log":
            if last.get(record["service"]) == record["message"]:
                continue
            last[record["service"]] = record["message"]
        yield record


def _is_routine(record: Json) -> bool:
    return record.get("level") == "info" or (record.get("response") or {}).get("status") == 200
