"""Generate an analyst's source database from a seed. Every seed's data holds the same traps."""

import random
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from itertools import accumulate
from typing import Literal

from agentlab.core.models import Json, Model

SOURCE_FILE = "source.sqlite"


class Column(Model):
    name: str
    type: Literal["TEXT", "INTEGER"]
    note: str


class SourceTable(Model):
    name: str
    about: str
    columns: list[Column]
    rows: list[tuple[str | int | None, ...]]


class Source(Model):
    tables: list[SourceTable]

    def records(self, name: str) -> list[Json]:
        table = next(each for each in self.tables if each.name == name)
        names = [column.name for column in table.columns]
        return [dict(zip(names, row, strict=True)) for row in table.rows]

    def as_sqlite(self) -> bytes:
        with closing(sqlite3.connect(":memory:")) as database:
            for table in self.tables:
                columns = ", ".join(f"{each.name} {each.type}" for each in table.columns)
                slots = ", ".join("?" * len(table.columns))
                database.execute(f"CREATE TABLE {table.name} ({columns})")
                database.executemany(f"INSERT INTO {table.name} VALUES ({slots})", table.rows)
            database.commit()
            return database.serialize()


def text(name: str, note: str) -> Column:
    return Column(name=name, type="TEXT", note=note)


def integer(name: str, note: str) -> Column:
    return Column(name=name, type="INTEGER", note=note)


_DAYS = ("2026-11-01", "2026-11-02", "2026-11-03")
_OTHER_DAYS = ("2026-10-31", "2026-11-04")
_PRODUCTS = {
    "LAMP": ("Desk lamp", "Home"),
    "FLASK": ("Steel flask", "Outdoor"),
    "SOAP": ("Hand soap", "Essentials"),
    "RUG": ("Wool rug", "Home"),
    "STOVE": ("Camp stove", "Outdoor"),
    "BULB": ("Light bulb", "Essentials"),
    "KITE": ("Box kite", "Toys"),
}


@dataclass(frozen=True)
class _Line:
    sku: str
    quantity: int
    unit_cents: int
    refunded: tuple[int, ...] = ()
    copies: int = 1


@dataclass(frozen=True)
class _Order:
    day: str
    lines: list[_Line]
    status: str = "delivered"


_SMALL_SHOP = [
    _Order(_DAYS[0], [_Line("LAMP", 1, 2500, copies=2), _Line("SOAP", 1, 1000)]),
    _Order(_DAYS[1], [_Line("LAMP", 4, 2500, refunded=(1, 1))]),
    _Order(_DAYS[1], [_Line("FLASK", 3, 2000)], "cancelled"),
    _Order(_DAYS[2], [_Line("FLASK", 2, 2000), _Line("SOAP", 1, 1000)]),
    _Order(_OTHER_DAYS[1], [_Line("SOAP", 3, 1000)]),
]


def draw_retail(seed: int) -> Source:
    """Draw a shop's orders, lines, catalog and refunds. Seed 0 can be checked on paper."""
    return _source(_draw_orders(random.Random(f"retail {seed}")) if seed else _SMALL_SHOP)


def _draw_orders(rng: random.Random) -> list[_Order]:
    prices = {sku: rng.randrange(299, 9_000) for sku in _PRODUCTS}

    def line(sku: str = "", refunded: tuple[int, ...] = (), copies: int = 1) -> _Line:
        sku = sku or rng.choice(list(prices))
        return _Line(sku, sum(refunded) + rng.randint(1, 4), prices[sku], refunded, copies)

    def order(days: tuple[str, ...], status: str, *lines: _Line) -> _Order:
        others = [line() for _ in range(rng.randint(0, 2))]
        return _Order(rng.choice(days), [*lines, *others], status)

    returned = rng.randint(1, 2)
    orders = [
        *(order((day,), "delivered", line(sku)) for day in _DAYS for sku in prices),
        *(order(_DAYS, "delivered", line(copies=2)) for _ in range(rng.randint(1, 3))),
        *(order(_DAYS, "cancelled", line()) for _ in range(rng.randint(1, 3))),
        *(order((day,), "delivered", line()) for day in _OTHER_DAYS),
        order(_DAYS, "delivered", line(refunded=(returned, returned))),
        order(_DAYS, "delivered", line(refunded=(1,))),
    ]
    rng.shuffle(orders)
    return sorted(orders, key=lambda each: each.day)


def _source(orders: list[_Order]) -> Source:
    numbered = list(enumerate(orders, start=1001))
    sold = list(enumerate([(n, line) for n, order in numbered for line in order.lines], start=1))
    refunds = [(line_id, count) for line_id, (_, line) in sold for count in line.refunded]
    skus = {line.sku for _, (_, line) in sold}
    tables = [
        SourceTable(
            name="orders",
            about="One row for each order, whatever became of it.",
            columns=[
                integer("order_id", "Unique."),
                text("ordered_on", "YYYY-MM-DD. Its lines and their refunds count on this day."),
                text("status", "delivered or cancelled."),
            ],
            rows=[(order_id, order.day, order.status) for order_id, order in numbered],
        ),
        SourceTable(
            name="lines",
            about="What each order held. The export sometimes writes the same row twice.",
            columns=[
                integer("line_id", "Names one line. Rows that share it are copies of each other."),
                integer("order_id", "In orders."),
                text("sku", "In catalog."),
                integer("quantity", "Units ordered, before any refund."),
                integer("unit_cents", "What the customer paid for one unit, in US cents."),
            ],
            rows=[
                (line_id, order_id, line.sku, line.quantity, line.unit_cents)
                for line_id, (order_id, line) in sold
                for _ in range(line.copies)
            ],
        ),
        SourceTable(
            name="catalog",
            about="One row for each product.",
            columns=[
                text("sku", "Unique."),
                text("name", "As customers see it."),
                text("category", "Each product has one."),
            ],
            rows=[(sku, *product) for sku, product in _PRODUCTS.items() if sku in skus],
        ),
        SourceTable(
            name="refunds",
            about="Units that were paid back in full. A line may have several refunds.",
            columns=[
                integer("refund_id", "Unique."),
                integer("line_id", "In lines."),
                integer("quantity", "Units paid back by this refund."),
            ],
            rows=[(refund_id, *refund) for refund_id, refund in enumerate(refunds, start=1)],
        ),
    ]
    return Source(tables=tables)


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


def draw_energy(seed: int) -> Source:
    rng = random.Random(f"energy {seed}")
    first, second, third = rng.sample(_SITES, 3)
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
            rows=[row for meter in meters for row in _readings(meter, rng)],
        ),
    ]
    return Source(tables=tables)


def _readings(meter: _Meter, rng: random.Random) -> Iterator[tuple[str, str, int, int]]:
    scale, limit = _WATT_HOURS[meter.unit], _WRAPS_AT[meter.unit]
    usual = rng.randint(20_000, 40_000) if meter.parent else rng.randint(150_000, 500_000)
    used = [usual * rng.randint(70, 130) // 100 // scale for _ in _MIDNIGHTS[1:]]
    totals = list(accumulate(used, initial=0))
    eventful = rng.randint(2, len(_MIDNIGHTS) - 3)
    start = limit - totals[eventful] - 1 if meter.wraps else rng.randrange(limit // 2)
    for number, (day, total) in enumerate(zip(_MIDNIGHTS, totals, strict=True)):
        register, corrected = (start + total) % limit, meter.misread and number == eventful
        if corrected:
            yield meter.id, day, 1, register + rng.randint(20_000, 90_000) // scale
        yield meter.id, day, 2 if corrected else 1, register


_SPAN = timedelta(hours=6)
_STARTS = [datetime(2026, 11, 1, 12, tzinfo=UTC) + number * _SPAN for number in range(20)]
_WITHIN = _STARTS[2:-2]
_SERVICES = ("accounts", "checkout", "images", "mail", "search")
_OFFSETS = (0, -5, 9)


def draw_service(seed: int) -> Source:
    rng = random.Random(f"service {seed}")
    traffic, windows = [], []
    for size, (service, hours) in enumerate(zip(rng.sample(_SERVICES, 3), _OFFSETS, strict=True)):
        # The work overruns into the next span, and other work goes ahead without approval.
        planned, unapproved = rng.sample(_WITHIN[::2], 2)
        bad = {planned, planned + _SPAN, unapproved, _STARTS[1]}
        for start in _STARTS:
            local = start.astimezone(timezone(timedelta(hours=hours))).isoformat()
            counts = _counts(rng, 2_000 * 3**size, 3 - size if start in bad else 0)
            traffic += [(service, local, *count) for count in counts]
        for start, status in sorted([(planned, "approved"), (unapproved, "rejected")]):
            windows.append((service, start.isoformat(), (start + _SPAN).isoformat(), status))
    tables = [
        SourceTable(
            name="traffic",
            about="Requests, counted for each service, span of six hours, caller and status.",
            columns=[
                text("service", "Its name."),
                text("starts_at", "When the span began: RFC 3339, in the service's own time zone."),
                text("caller", "customer, or probe for the team's own health checks."),
                integer("status", "The HTTP status of the replies."),
                integer("requests", "How many there were."),
            ],
            rows=list(traffic),
        ),
        SourceTable(
            name="maintenance",
            about="Windows that a team asked for. Each covers whole spans, of one service.",
            columns=[
                text("service", "In traffic."),
                text("starts_at", "The first instant in the window: RFC 3339, in UTC."),
                text("ends_at", "The first instant after it."),
                text("status", "approved or rejected."),
            ],
            rows=list(windows),
        ),
    ]
    return Source(tables=tables)


def _counts(rng: random.Random, usual: int, trouble: int) -> Iterator[tuple[str, int, int]]:
    """Draw one span's request counts. Each step of `trouble` fails about 5% more of them."""
    served = usual * rng.randint(60, 140) // 100
    yield "customer", 200, served
    yield "customer", rng.choice([400, 404]), served * rng.randint(20, 60) // 1_000
    failing = rng.randint(1, 6) + trouble * rng.randint(40, 60)
    yield "customer", rng.choice([500, 502, 503]), served * failing // 1_000
    yield "probe", 200, 720
