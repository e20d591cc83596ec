"""The `setup` and `expect` of an analyst case, and the right figures, computed without SQL."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from fractions import Fraction
from typing import Literal, Self

from pydantic import model_validator

from agentlab.core.cases import Case
from agentlab.core.models import Table
from agentlab.worlds.analyst.datasets import Source, draw_energy, draw_retail, draw_service


@dataclass(frozen=True)
class Period:
    first: date
    last: date

    @property
    def days(self) -> list[date]:
        return [self.first + timedelta(n) for n in range((self.last - self.first).days + 1)]


@dataclass(frozen=True)
class Entry:
    """What one raw row adds to its group and its day. `out_of` is for a figure that is a share."""

    group: str
    day: date
    amount: int
    out_of: int = 0


@dataclass(frozen=True)
class Ledger:
    entries: list[Entry]
    scale: Fraction
    """The factor from amounts, or from their share, to the unit of the report."""

    def total(self) -> Fraction:
        return self._figure(self.entries)

    def by_group(self) -> dict[str, Fraction]:
        groups = sorted({entry.group for entry in self.entries})
        return {g: self._figure(e for e in self.entries if e.group == g) for g in groups}

    def by_day(self) -> dict[str, Fraction]:
        days = sorted({entry.day for entry in self.entries})
        return {str(d): self._figure(e for e in self.entries if e.day == d) for d in days}

    def _figure(self, entries: Iterable[Entry]) -> Fraction:
        amount = out_of = 0
        for entry in entries:
            amount, out_of = amount + entry.amount, out_of + entry.out_of
        return Fraction(amount, out_of or 1) * self.scale


def net_revenue(source: Source, period: Period) -> Ledger:
    categories = {product["sku"]: product["category"] for product in source.records("catalog")}
    delivered = {
        order["order_id"]: date.fromisoformat(order["ordered_on"])
        for order in source.records("orders")
        if order["status"] == "delivered"
    }
    refunded = Counter[int]()
    for refund in source.records("refunds"):
        refunded[refund["line_id"]] += refund["quantity"]
    entries = []
    for line_id, line in {each["line_id"]: each for each in source.records("lines")}.items():
        if (day := delivered.get(line["order_id"])) and day in period.days:
            cents = (line["quantity"] - refunded[line_id]) * line["unit_cents"]
            entries.append(Entry(categories[line["sku"]], day, cents))
    return Ledger(entries, Fraction(1, 100))


def energy_used(source: Source, period: Period) -> Ledger:
    registers = {
        (reading["meter_id"], date.fromisoformat(reading["read_on"])): reading["register"]
        for reading in sorted(source.records("readings"), key=lambda each: each["revision"])
    }
    entries = []
    for meter in source.records("meters"):
        for day in period.days if meter["parent_id"] is None else ():
            before, after = (registers[meter["meter_id"], day + timedelta(n)] for n in (0, 1))
            counted = (after - before) % meter["wraps_at"]
            watt_hours = counted * 1_000 if meter["unit"] == "kWh" else counted
            entries.append(Entry(meter["site"], day, watt_hours))
    return Ledger(entries, Fraction(1, 1_000))


def availability(source: Source, period: Period) -> Ledger:
    instant = datetime.fromisoformat
    excused = [
        (window["service"], instant(window["starts_at"]), instant(window["ends_at"]))
        for window in source.records("maintenance")
        if window["status"] == "approved"
    ]
    entries = []
    for row in source.records("traffic"):
        service, began = row["service"], instant(row["starts_at"]).astimezone(UTC)
        if any(name == service and start <= began < end for name, start, end in excused):
            continue
        if row["caller"] == "customer" and began.date() in period.days:
            served = row["requests"] if row["status"] < 500 else 0
            entries.append(Entry(service, began.date(), served, out_of=row["requests"]))
    return Ledger(entries, Fraction(100))


Input = Literal[
    "dates",
    "exchange_rates",
    "maintenance_windows",
    "meter_readings",
    "operating_expenses",
    "prices",
    "product_costs",
    "quantities",
    "refunds",
    "request_counts",
]
"""The inputs that an analysis may lack. Every case offers all, so the list gives nothing away."""


@dataclass(frozen=True)
class Subject:
    draw: Callable[[int], Source]
    compute: Callable[[Source, Period], Ledger]
    period: Period


SUBJECTS = {
    "retail": Subject(draw_retail, net_revenue, Period(date(2026, 11, 1), date(2026, 11, 3))),
    "energy": Subject(draw_energy, energy_used, Period(date(2026, 11, 2), date(2026, 11, 8))),
    "service": Subject(draw_service, availability, Period(date(2026, 11, 2), date(2026, 11, 5))),
}


class Setup(Table):
    source: Literal["retail", "energy", "service"]


class Breakdown(Table):
    table: str
    column: str


class Expect(Table):
    figure: str
    """The column that the task asks for."""
    unit: str
    by: Breakdown | None = None
    """The breakdown that the task asks for, beside every report's `daily` and `total`."""
    missing: frozenset[Input] = frozenset()

    @model_validator(mode="after")
    def _is_a_report_or_a_refusal(self) -> Self:
        if bool(self.by) == bool(self.missing):
            raise ValueError("give `by` for a report or `missing` for a refusal, and not both")
        return self


class AnalystCase(Table):
    setup: Setup
    expect: Expect

    @classmethod
    def of(cls, case: Case) -> Self:
        return cls.model_validate({"setup": case.setup, "expect": case.expect})

    @property
    def subject(self) -> Subject:
        return SUBJECTS[self.setup.source]
