"""A shop's orders, their lines, its catalog and its refunds. It records no costs."""

import random
from dataclasses import dataclass

from agentlab.worlds.analyst.source import Source, SourceTable, integer, text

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


def draw(seed: int) -> Source:
    """Seed 0 is small enough to work out on paper."""
    return _source(_draw_orders(random.Random(f"retail {seed}")) if seed else _SMALL_SHOP)


def _draw_orders(chance: random.Random) -> list[_Order]:
    prices = {sku: chance.randrange(299, 9_000) for sku in _PRODUCTS}

    def line(sku: str = "", refunded: tuple[int, ...] = (), copies: int = 1) -> _Line:
        sku = sku or chance.choice(list(prices))
        return _Line(sku, sum(refunded) + chance.randint(1, 4), prices[sku], refunded, copies)

    def order(days: tuple[str, ...], status: str, *lines: _Line) -> _Order:
        others = [line() for _ in range(chance.randint(0, 2))]
        return _Order(chance.choice(days), [*lines, *others], status)

    returned = chance.randint(1, 2)
    orders = [
        *(order((day,), "delivered", line(sku)) for day in _DAYS for sku in prices),
        *(order(_DAYS, "delivered", line(copies=2)) for _ in range(chance.randint(1, 3))),
        *(order(_DAYS, "cancelled", line()) for _ in range(chance.randint(1, 3))),
        *(order((day,), "delivered", line()) for day in _OTHER_DAYS),
        order(_DAYS, "delivered", line(refunded=(returned, returned))),
        order(_DAYS, "delivered", line(refunded=(1,))),
    ]
    chance.shuffle(orders)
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
