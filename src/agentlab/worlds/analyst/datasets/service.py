"""Three services' requests, counted in spans of six hours, and their maintenance windows."""

import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, timezone

from agentlab.worlds.analyst.source import Source, SourceTable, integer, text

_SPAN = timedelta(hours=6)
_STARTS = [datetime(2026, 11, 1, 12, tzinfo=UTC) + number * _SPAN for number in range(20)]
_WITHIN = _STARTS[2:-2]
_SERVICES = ("accounts", "checkout", "images", "mail", "search")
_OFFSETS = (0, -5, 9)


def draw(seed: int) -> Source:
    chance = random.Random(f"service {seed}")
    traffic, windows = [], []
    for size, (service, hours) in enumerate(
        zip(chance.sample(_SERVICES, 3), _OFFSETS, strict=True)
    ):
        # The work overruns into the next span, and other work goes ahead without approval.
        planned, unapproved = chance.sample(_WITHIN[::2], 2)
        bad = {planned, planned + _SPAN, unapproved, _STARTS[1]}
        for start in _STARTS:
            local = start.astimezone(timezone(timedelta(hours=hours))).isoformat()
            counts = _counts(chance, 2_000 * 3**size, 3 - size if start in bad else 0)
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


def _counts(chance: random.Random, usual: int, trouble: int) -> Iterator[tuple[str, int, int]]:
    """Each step of `trouble` fails about another twentieth of the customers' requests."""
    served = usual * chance.randint(60, 140) // 100
    yield "customer", 200, served
    yield "customer", chance.choice([400, 404]), served * chance.randint(20, 60) // 1_000
    failing = chance.randint(1, 6) + trouble * chance.randint(40, 60)
    yield "customer", chance.choice([500, 502, 503]), served * failing // 1_000
    yield "probe", 200, 720
