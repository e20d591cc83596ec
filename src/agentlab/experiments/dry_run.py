"""Say before a comparison what it can catch, and what earlier runs suggest that it will take."""

import math
from statistics import NormalDist, fmean

from sqlalchemy import select

from agentlab.core.models import Model
from agentlab.core.phrases import counted
from agentlab.core.results import Result
from agentlab.experiments import wording
from agentlab.experiments.analysis import total_cost
from agentlab.experiments.plan import Forecast, Plan, PlannedAgent
from agentlab.experiments.statistics.distributions import POWER, normal_score
from agentlab.experiments.statistics.looks import ONLY_LOOK, Look
from agentlab.reports.narration import dollars, duration
from agentlab.store.lab import Lab
from agentlab.store.runs import NEWEST_FIRST, VISIBLE
from agentlab.store.saved_run import readable
from agentlab.store.tables import one_of, runs

_RECENT = 200
_ASSUMED_RATE = 0.9


class Earlier(Model):
    """An agent's latest judged runs, of this version and on these cases if there are any."""

    agent: str
    runs: int
    pass_rate: float
    cost_usd: float | None
    seconds: float


class DryRun(Model):
    runs_planned: int
    most_cost_usd: float | None
    baseline_rate: float
    smallest_drop: float | None
    """The smallest drop that it calls `worse` four times in five, or None if there is none."""
    likely_cost_usd: float | None
    likely_seconds: float | None
    earlier: list[Earlier]
    sentences: list[str]


def dry_run(lab: Lab, plan: Plan, forecast: Forecast, concurrency: int) -> DryRun:
    found = [_earlier(lab, plan, agent) for agent in plan.agents]
    earlier, each = [one for one in found if one], plan.compared_runs // len(plan.agents)
    rate = found[0].pass_rate if found[0] else _ASSUMED_RATE
    look = Look(plan.stop.looks, len(plan.stop.looks) - 1) if plan.stop else ONLY_LOOK
    drop = smallest_drop(rate, each, look.level / (len(plan.agents) - 1))
    cost = seconds = None
    likely = "Not every agent has run before, so its likely cost and time are unknown."
    if len(earlier) == len(found):
        one_of_each = total_cost([one.cost_usd for one in earlier])
        cost = None if one_of_each is None else one_of_each * each
        seconds = sum(one.seconds for one in earlier) * each / min(concurrency, plan.compared_runs)
        money = "an unknown amount" if cost is None else f"about {dollars(cost)}"
        source = counted(sum(one.runs for one in earlier), "earlier run")
        likely = (
            f"Going by {source}, all of it would cost {money}, and take about {duration(seconds)}."
        )
    start = f"{'its earlier' if found[0] else 'an assumed'} {wording.percent(rate)}"
    catches = (
        f"From {start}, it would catch a drop of {drop * 100:.0f} points four times in five."
        if drop
        else f"From {start}, it is too small to catch any drop four times in five. Add repeats."
    )
    return DryRun(
        runs_planned=plan.compared_runs,
        most_cost_usd=forecast.most_cost_usd,
        baseline_rate=rate,
        smallest_drop=drop,
        likely_cost_usd=cost,
        likely_seconds=seconds,
        earlier=earlier,
        sentences=[forecast.sentence, catches, likely, "Nothing was run."],
    )


def smallest_drop(rate: float, pairs: int, level: float) -> float | None:
    """Find it to a point, by the normal approximation with a correction for continuity."""
    for drop in (points / 100 for points in range(1, round(rate * 100) + 1)):
        after = max(rate - drop, 0)
        mean = (rate + after) / 2
        needed = normal_score(level) * math.sqrt(2 * mean * (1 - mean))
        needed += NormalDist().inv_cdf(POWER) * math.sqrt(rate * (1 - rate) + after * (1 - after))
        if drop - 0.5 / pairs >= needed / math.sqrt(pairs):
            return drop
    return None


def _earlier(lab: Lab, plan: Plan, agent: PlannedAgent) -> Earlier | None:
    judged = (
        select(
            runs.c.verdict, runs.c.result, (runs.c.finished_at - runs.c.started_at).label("took")
        )
        .where(VISIBLE, runs.c.agent_name == agent.name, runs.c.verdict.in_(("pass", "fail")))
        .order_by(*NEWEST_FIRST)
        .limit(_RECENT)
    )
    on_these = judged.where(one_of(runs.c.case_id, [case.id for case in plan.cases]))
    with lab.database.reading() as connection:
        for query in (on_these.where(runs.c.agent_sha256 == agent.sha256), on_these, judged):
            if rows := connection.execute(query).all():
                results = [readable(row.result, Result.model_validate) for row in rows]
                spent = total_cost([each.usage.cost_usd if each else None for each in results])
                return Earlier(
                    agent=agent.label,
                    runs=len(rows),
                    pass_rate=fmean(row.verdict == "pass" for row in rows),
                    cost_usd=None if spent is None else spent / len(rows),
                    seconds=fmean(row.took.total_seconds() for row in rows),
                )
    return None
