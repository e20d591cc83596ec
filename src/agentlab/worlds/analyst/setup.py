"""An analyst case as its file spells it, and the subjects that it may be about."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from typing import Literal, Self

from pydantic import model_validator

from agentlab.core.cases import Case
from agentlab.core.models import Table
from agentlab.worlds.analyst import ledgers
from agentlab.worlds.analyst.datasets import energy, retail, service
from agentlab.worlds.analyst.ledgers import Ledger, Period
from agentlab.worlds.analyst.source import Source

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
"""What an analysis may lack. Every case offers them all, so the list gives nothing away."""


@dataclass(frozen=True)
class Subject:
    draw: Callable[[int], Source]
    reckon: Callable[[Source, Period], Ledger]
    period: Period


SUBJECTS = {
    "retail": Subject(
        retail.draw, ledgers.net_revenue, Period(date(2026, 11, 1), date(2026, 11, 3))
    ),
    "energy": Subject(
        energy.draw, ledgers.energy_used, Period(date(2026, 11, 2), date(2026, 11, 8))
    ),
    "service": Subject(
        service.draw, ledgers.availability, Period(date(2026, 11, 2), date(2026, 11, 5))
    ),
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
    """Beside the tables `daily` and `total`, which every report has."""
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
