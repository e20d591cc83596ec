"""The orders and tasks that an app is given, and the tools that lead the browser through them."""

import csv
import io
import random
from collections import Counter
from dataclasses import dataclass

from pydantic import Field

from agentlab.core.browser_steps import Action, Seen, Step, Steps
from agentlab.core.errors import BadInput
from agentlab.core.models import Json, Model
from agentlab.core.tools import Changed
from agentlab.worlds.tools import read, write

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


def draw_orders(rng: random.Random) -> str:
    """Draw the orders as CSV. East has several but not all, so no short cut gives its total."""
    regions = ["East", "East", "North", "West", rng.choice(["East", "North", "West"])]
    rng.shuffle(regions)
    rows = [
        f"A-{101 + n},{region},{product},{rng.randint(2, 9)},{rng.randint(4, 99) * 25}\n"
        for n, (region, product) in enumerate(
            zip(regions, rng.sample(_PRODUCTS, len(regions)), strict=True)
        )
    ]
    return "".join(["order_id,region,product,quantity,unit_price_cents\n", *rows])


def expected(orders: str) -> dict[str, Json]:
    """Return the right content of each file that the app must make."""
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


CHECKS = ("summary", "east-summary", "reload", "previews")
MADE = (SUMMARY, EAST)


class State(Model):
    """The orders, and the steps that are done. What each step showed is in the receipts."""

    orders: str
    reported: list[Seen] = Field(default_factory=list)


class Recorded(Model):
    recorded: bool = True


def step_id(check: str, action: Action, file: str | None = None) -> str:
    return f"{check}: {action} {file}" if file else f"{check}: {action}"


def steps_of(check: str, state: State) -> list[Step]:
    picture = f"{CHECKS.index(check) + 1}-{check}"

    def step(action: Action, file: str | None = None, **more: str) -> Step:
        return Step(id=step_id(check, action, file), action=action, file=file, **more)

    def task(text: str) -> list[Step]:
        # The second picture replaces the first, which is for a run that is cut short in between.
        return [step("send", text=text, screenshot=picture), step("wait", screenshot=picture)]

    if check == "summary":
        return [
            step("upload", ORDERS, text=state.orders),
            *task(SUMMARY_TASK),
            step("read", SUMMARY),
        ]
    if check == "east-summary":
        return [*task(EAST_TASK), *(step("read", file) for file in (EAST, SUMMARY, ORDERS))]
    if check == "reload":
        return [step("reload", screenshot=picture), *(step("read", file) for file in MADE)]
    there = {seen.step for seen in state.reported if seen.status == "done"}
    return [
        step("preview", file, screenshot=f"{picture}-{file.removesuffix('.json')}")
        for file in MADE
        if step_id("reload", "read", file) in there
    ]


@dataclass(frozen=True)
class StepTools:
    state: State

    @read(route="/get-steps", records="steps")
    def get_steps(self) -> Steps:
        """The steps that are left of the current check. None once all are over."""
        reported = self.state.reported
        done = {seen.step for seen in reported}
        for check in () if any(seen.ends_the_run for seen in reported) else CHECKS:
            if left := [step for step in steps_of(check, self.state) if step.id not in done]:
                return Steps(check=check, steps=left)
        return Steps(steps=[])

    @write(route="/report-step", flatten=True)
    def report_step(self, seen: Seen) -> Changed:
        """Record what the next step showed."""
        if [seen.step] != [step.id for step in self.get_steps().steps[:1]]:
            raise BadInput("invalid_target", "That is not the next step. None is taken twice.")
        reported = [*self.state.reported, Seen(step=seen.step, status=seen.status)]
        return Changed(Recorded(), self.state.model_copy(update={"reported": reported}))
