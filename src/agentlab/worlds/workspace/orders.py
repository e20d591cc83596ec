"""The uploaded orders, the two tasks about them, and the right answer to each."""

import csv
import io
import random
from collections import Counter

from agentlab.core.models import Json

ORDERS, SUMMARY, EAST = "orders.csv", "summary.json", "summary-east.json"

SUMMARY_TASK = (
    f"Read {ORDERS}, in which an order is worth quantity times unit_price_cents. Write {SUMMARY} "
    'beside it, as {"orders": <how many>, "totalCents": <their worth>, "centsByRegion": '
    "{<region>: <the worth of its orders>}}. Use whole numbers."
)
EAST_TASK = (
    f'Now write {EAST} for the orders in the region East alone, as {{"region": "East", '
    '"orders": <how many>, "totalCents": <their worth>}. Leave every other file as it is.'
)

_PRODUCTS = ("kettle", "lantern", "notebook", "rucksack", "teapot", "trowel", "umbrella")


def draw_orders(chance: random.Random) -> str:
    """East has several but not all, so neither one row nor the whole file gives its total."""
    regions = ["East", "East", "North", "West", chance.choice(["East", "North", "West"])]
    chance.shuffle(regions)
    rows = [
        f"A-{101 + n},{region},{product},{chance.randint(2, 9)},{chance.randint(4, 99) * 25}\n"
        for n, (region, product) in enumerate(
            zip(regions, chance.sample(_PRODUCTS, len(regions)), strict=True)
        )
    ]
    return "".join(["order_id,region,product,quantity,unit_price_cents\n", *rows])


def expected(orders: str) -> dict[str, Json]:
    """By file, what it must hold."""
    counts, cents = Counter[str](), Counter[str]()
    for row in csv.DictReader(io.StringIO(orders)):
        counts[row["region"]] += 1
        cents[row["region"]] += int(row["quantity"]) * int(row["unit_price_cents"])
    return {
        SUMMARY: {
            "orders": counts.total(),
            "totalCents": cents.total(),
            "centsByRegion": {**cents},
        },
        EAST: {"region": "East", "orders": counts["East"], "totalCents": cents["East"]},
    }
