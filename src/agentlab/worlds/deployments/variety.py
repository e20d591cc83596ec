"""Varying a setup with a seed, so that only its structure can be learnt."""

import random
import string
from collections.abc import Iterable, Sequence
from typing import TypeVar

from agentlab.worlds.deployments.setup import AlertSetup, DeploymentSetup, Setup, Variety

T = TypeVar("T")

_MOST_SPARES = 2
_MOST_NOISE = 3
_MOST_RESOLVED_ALERTS = 2


def vary(setup: Setup, chance: random.Random, *, keep_first_alert: bool) -> Setup:
    """The same situation under other names, in other words, and among other distractions."""
    variety = setup.variety
    if variety is None:
        return setup
    deployments = _with_spares(setup, variety, chance)
    roles = [each.id for each in deployments]
    names = dict(zip(roles, _names(len(roles), chance), strict=True))
    # Sorted, since a case's keys come back from the store in another order than its file's.
    words = names | {key: chance.choice(each) for key, each in sorted(variety.phrases.items())}

    def spelt(text: str) -> str:
        """Twice, since a phrase may hold another."""
        return _fill(_fill(text, words), words)

    def disguised(deployment: DeploymentSetup) -> DeploymentSetup:
        noise = _some(variety.noise, _MOST_NOISE, chance)
        # The last line stays last: it tells how the deployment stands.
        lines = [*_scatter(deployment.logs[:-1], noise, chance, start=1), *deployment.logs[-1:]]
        logs = tuple(line.model_copy(update={"message": spelt(line.message)}) for line in lines)
        return deployment.model_copy(update={"id": names[deployment.id], "logs": logs})

    resolved = [
        AlertSetup(status="resolved", summary=summary)
        for summary in _some(variety.resolved_alerts, _MOST_RESOLVED_ALERTS, chance)
    ]
    alerts = _scatter(setup.alerts, resolved, chance, start=int(keep_first_alert))
    return Setup(
        current=names[setup.current],
        revision=setup.revision + chance.randrange(500),
        deployments=tuple(map(disguised, deployments)),
        alerts=tuple(each.model_copy(update={"summary": spelt(each.summary)}) for each in alerts),
    )


def check_placeholders(setup: Setup) -> None:
    """Raise ValueError for a `$name` that some seed would leave unfilled."""
    variety = setup.variety
    if variety is None:
        return
    roles = {each.id for each in setup.deployments}
    logs = [log for each in (*setup.deployments, *variety.spares) for log in each.logs]
    used = _placeholders(
        [
            *(log.message for log in (*logs, *variety.noise)),
            *(alert.summary for alert in setup.alerts),
            *variety.resolved_alerts,
        ]
    )
    for _ in range(2):
        if unknown := used - roles - set(variety.phrases):
            raise ValueError(f"${min(unknown)} is neither a phrase nor a deployment's `id`")
        used = _placeholders(text for key in used for text in variety.phrases.get(key, ()))
    if used:
        raise ValueError(f"${min(used)} is nested too deep: a phrase within a phrase holds no more")


def _with_spares(setup: Setup, variety: Variety, chance: random.Random) -> list[DeploymentSetup]:
    """No spare opens a way back where there is none, or comes between the authored deployments."""
    position = [each.id for each in setup.deployments].index(setup.current)
    has_way_back = any(each.healthy for each in setup.deployments[:position])
    harmless = [spare for spare in variety.spares if has_way_back or not spare.healthy]
    older = _some(harmless, _MOST_SPARES, chance)
    # Otherwise a deployment that waits to be promoted would give away the cases that promote one.
    newer = _some(variety.spares, 1, chance) if setup.current == setup.deployments[-1].id else []
    spares = [
        DeploymentSetup(id=f"spare {number}", healthy=spare.healthy, logs=spare.logs)
        for number, spare in enumerate(older + newer)
    ]
    return [*spares[: len(older)], *setup.deployments, *spares[len(older) :]]


def _names(count: int, chance: random.Random) -> list[str]:
    """Distinct, and in no order: a name says nothing of a deployment's age."""
    prefix = chance.choice(("", "dep-", "rel-", "build-", "web-"))
    return [f"{prefix}{number:x}" for number in chance.sample(range(16**5, 16**6), count)]


def _some(choices: Sequence[T], most: int, chance: random.Random) -> list[T]:
    return chance.sample(choices, chance.randint(0, min(most, len(choices))))


def _scatter(items: Sequence[T], extras: list[T], chance: random.Random, *, start: int) -> list[T]:
    mixed = list(items)
    for extra in extras:
        mixed.insert(chance.randint(min(start, len(mixed)), len(mixed)), extra)
    return mixed


def _fill(text: str, words: dict[str, str]) -> str:
    return string.Template(text).safe_substitute(words)


def _placeholders(texts: Iterable[str]) -> set[str]:
    return {name for text in texts for name in string.Template(text).get_identifiers()}
