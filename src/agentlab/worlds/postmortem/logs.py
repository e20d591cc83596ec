"""Load an incident's logs, show them differently for each seed, and search them."""

import functools
import json
import lzma
import random
import re
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from agentlab.core.canonical import sha256
from agentlab.core.errors import HarnessFault
from agentlab.core.settings import bundled
from agentlab.worlds.postmortem.setup import Setup

_LONGEST_SHIFT = 30 * 86_400
_FIELD = re.compile(r"\w+=")
_COMPARISON = re.compile(r"(\w+)([<>])(\d+(?:\.\d+)?)")


class Line(NamedTuple):
    id: str
    time: str
    service: str
    level: str
    message: str


def file_of(incident: str) -> Path:
    """Return an incident's file, in which each row is a line's time, service, level and message."""
    return bundled("fixtures") / "incidents" / f"{incident}.json.xz"


def matcher(search: str) -> Callable[[str], bool]:
    """Return a test for messages that meet every word of a search."""
    tests = [_test_for(word) for word in search.casefold().split()]

    def matches(message: str) -> bool:
        text = message.casefold()
        return all(test(text) for test in tests)

    return matches


def _test_for(word: str) -> Callable[[str], bool]:
    if word.startswith("-") and word[1:]:
        opposite = _test_for(word.lstrip("-"))
        return lambda text: not opposite(text)
    if _FIELD.match(word):  # Or `q=` would be part of every `req=`.
        return lambda text: f" {word}" in text
    if not (comparison := _COMPARISON.fullmatch(word)):
        return lambda text: word in text
    field, bound = re.compile(rf" {comparison[1]}=(\d+(?:\.\d+)?)\b"), float(comparison[3])
    holds = bound.__lt__ if comparison[2] == ">" else bound.__gt__
    return lambda text: any(holds(float(number)) for number in field.findall(text))


class Telling:
    """One seed's version of an incident: other names, IDs and times, another start, other noise."""

    def __init__(self, setup: Setup, salt: str) -> None:
        self._setup, self._salt, chance = setup, salt, random.Random(salt)
        self._names = {name: chance.choice((name, *others)) for name, others in setup.names.items()}
        self._factor, self._offset = chance.getrandbits(32) | 1, chance.getrandbits(32)
        self._shift = timedelta(seconds=chance.randrange(_LONGEST_SHIFT))
        names = "|".join(map(re.escape, self._names)) or "(?!)"
        self._varying = re.compile(
            rf"\b(?:(?P<id>[0-9a-f]{{8}})|(?P<time>\d{{4}}-[-\dT:.]{{18}}Z)|(?P<name>{names}))\b"
        )

    def text(self, text: str) -> str:
        return self._varying.sub(self._varied, text)

    @functools.cached_property
    def lines(self) -> list[Line]:
        return [
            Line(
                f"log-{self._id(number)}", self._time(at), self.text(by), level, self.text(message)
            )
            for number, (at, by, level, message) in enumerate(self._kept_rows())
        ]

    def span_of(self, revision: str) -> tuple[str, str] | None:
        """Return from when until when some replica ran a revision, if any did."""
        running, times = dict[str, bool](), list[str]()
        for line in (each for each in self.lines if " loaded rev=" in each.message):
            ran = any(running.values())
            running[line.service] = line.message.endswith(f"rev={revision}")
            times += [line.time] if ran != any(running.values()) else []
        return (times[0], [*times, self.lines[-1].time][1]) if times else None

    def _kept_rows(self) -> Iterator[list[str]]:
        setup, chance = self._setup, random.Random(f"rows {self._salt}")
        rows, noise = _rows(setup.incident, setup.sha256), list(map(matcher, setup.noise))
        cut = timedelta(seconds=chance.uniform(0, setup.lead_in_seconds))
        start, share = _written(datetime.fromisoformat(rows[0][0]) + cut), chance.uniform(0.2, 1)
        for row in rows:
            if row[0] >= start and (chance.random() < share or not any(n(row[3]) for n in noise)):
                yield row

    def _varied(self, found: re.Match[str]) -> str:
        if found["id"]:
            return self._id(int(found["id"], 16))
        return self._time(found["time"]) if found["time"] else self._names[found["name"]]

    def _id(self, number: int) -> str:
        # An odd factor gives different numbers different results.
        return f"{(number * self._factor + self._offset) % 2**32:08x}"

    def _time(self, time: str) -> str:
        return _written(datetime.fromisoformat(time) - self._shift)


@functools.lru_cache(maxsize=16)
def telling(setup_json: str, salt: str) -> Telling:
    return Telling(Setup.model_validate_json(setup_json), salt)


@functools.lru_cache(maxsize=4)
def _rows(incident: str, pinned: str) -> list[list[str]]:
    file = file_of(incident)
    if not file.is_file() or sha256(packed := file.read_bytes()) != pinned:
        raise HarnessFault(
            "capture_changed",
            f"The logs of {incident} are not the ones that its case names.",
            "Install Agent Lab again.",
        )
    rows: list[list[str]] = json.loads(lzma.decompress(packed))
    return rows


def _written(moment: datetime) -> str:
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
