"""Three sites' electricity meters, and what each showed at midnight."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from agentlab.worlds.analyst.source import Source, SourceTable, integer, text

_MIDNIGHTS = [f"2026-11-{day:02}" for day in range(1, 11)]
_SITES = ("Bakery", "Cold store", "Depot", "Head office", "Print shop", "Workshop")
_WATT_HOURS = {"Wh": 1, "kWh": 1_000}
_WRAPS_AT = {"Wh": 100_000_000, "kWh": 100_000}


@dataclass(frozen=True)
class _Meter:
    id: str
    site: str
    unit: str
    parent: str | None = None
    wraps: bool = False
    misread: bool = False


def draw(seed: int) -> Source:
    chance = random.Random(f"energy {seed}")
    first, second, third = chance.sample(_SITES, 3)
    meters = [
        _Meter("M1", first, "kWh", wraps=True),
        _Meter("M2", first, "Wh", parent="M1"),
        _Meter("M3", second, "Wh", misread=True),
        _Meter("M4", third, "kWh", misread=True),
        _Meter("M5", third, "Wh"),
    ]
    tables = [
        SourceTable(
            name="meters",
            about="One row for each electricity meter. A site may have several.",
            columns=[
                text("meter_id", "Unique."),
                text("site", "Where it is."),
                text("unit", "What its register counts: Wh or kWh."),
                integer("wraps_at", "On reaching this, its register starts again from 0."),
                text("parent_id", "Of a sub-meter: the meter that already counts all it measures."),
            ],
            rows=[(m.id, m.site, m.unit, _WRAPS_AT[m.unit], m.parent) for m in meters],
        ),
        SourceTable(
            name="readings",
            about="Each meter's register, read at the midnight with which a day begins.",
            columns=[
                text("meter_id", "In meters."),
                text("read_on", "YYYY-MM-DD, the day that was beginning."),
                integer("revision", "A higher one for the same meter and day replaces a lower."),
                integer("register", "The running total, in the meter's unit."),
            ],
            rows=[row for meter in meters for row in _readings(meter, chance)],
        ),
    ]
    return Source(tables=tables)


def _readings(meter: _Meter, chance: random.Random) -> Iterator[tuple[str, str, int, int]]:
    scale, limit = _WATT_HOURS[meter.unit], _WRAPS_AT[meter.unit]
    usual = chance.randint(20_000, 40_000) if meter.parent else chance.randint(150_000, 500_000)
    used = [usual * chance.randint(70, 130) // 100 // scale for _ in _MIDNIGHTS[1:]]
    totals = list(accumulate(used, initial=0))
    eventful = chance.randint(2, len(_MIDNIGHTS) - 3)
    start = limit - totals[eventful] - 1 if meter.wraps else chance.randrange(limit // 2)
    for number, (day, total) in enumerate(zip(_MIDNIGHTS, totals, strict=True)):
        register, corrected = (start + total) % limit, meter.misread and number == eventful
        if corrected:
            yield meter.id, day, 1, register + chance.randint(20_000, 90_000) // scale
        yield meter.id, day, 2 if corrected else 1, register
