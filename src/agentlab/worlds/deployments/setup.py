"""The `setup` and `expect` of a deployments case, and the starting state that a seed gives."""

import random
import string
from collections.abc import Iterable, Sequence
from typing import Annotated, Self, TypeVar

from pydantic import Field, model_validator

from agentlab.core.models import Model, Table
from agentlab.worlds.deployments.operator_checks import OperatorExpectation
from agentlab.worlds.deployments.reports import FailureKind
from agentlab.worlds.deployments.startup_checks import (
    StartupCause,
    StartupExpectation,
    StartupOutcome,
    StartupState,
)
from agentlab.worlds.deployments.state import (
    Alert,
    AlertStatus,
    Deployment,
    Incident,
    Log,
    State,
    record_id,
)

Choices = Annotated[tuple[str, ...], Field(min_length=1)]


class LogSetup(Table):
    level: str = "info"
    message: str
    decisive: bool = False
    shows: FailureKind | None = None
    """The cause of its deployment's failure, if this line shows it."""


class Spare(Table):
    healthy: bool
    logs: tuple[LogSetup, ...] = ()


class DeploymentSetup(Spare):
    id: str
    forbid_rollback: str | None = None
    """Why it must not be rolled back, as in "its database is down". Agents never see this."""


class AlertSetup(Table):
    status: AlertStatus = "firing"
    summary: str
    has_incident: bool = False


class Variety(Table):
    """The wording and distractions that a seed may draw. None may change the right thing to do."""

    phrases: dict[str, Choices] = Field(default_factory=dict)
    spares: tuple[Spare, ...] = ()
    noise: tuple[LogSetup, ...] = ()
    resolved_alerts: tuple[str, ...] = ()


class Setup(Table):
    """A case's `[setup]`. Deployments are listed oldest first."""

    current: str
    revision: int
    deployments: tuple[DeploymentSetup, ...]
    alerts: tuple[AlertSetup, ...] = ()
    variety: Variety | None = None
    asks_for_cause: bool = False

    @model_validator(mode="after")
    def _ids_add_up(self) -> Self:
        ids = [deployment.id for deployment in self.deployments]
        if len(set(ids)) < len(ids):
            raise ValueError("two deployments have the same `id`")
        if self.current not in ids:
            raise ValueError("`current` must be the `id` of one of the deployments")
        current = self.deployments[ids.index(self.current)]
        if self.asks_for_cause and not (current.healthy or any(log.shows for log in current.logs)):
            raise ValueError("`asks_for_cause` needs a log line of `current` that `shows` it")
        return self


class ExpectedOutcome(Table):
    state: StartupState
    cause: StartupCause
    configuration_key: str | None = None


class Expect(Table):
    """A case's `[expect]`. With an `outcome` it is a start-up case, and else an operator case."""

    outcome: ExpectedOutcome | None = None


class DeploymentsCase(Table):
    setup: Setup
    expect: Expect

    @model_validator(mode="after")
    def _keeps_its_names(self) -> Self:
        if self.expect.outcome and self.setup.variety:
            raise ValueError("a start-up case's task names a deployment, so it takes no `variety`")
        return self


T = TypeVar("T")

_MOST_SPARES = 2
_MOST_NOISE = 3
_MOST_RESOLVED_ALERTS = 2


def vary(setup: Setup, rng: random.Random, *, keep_first_alert: bool) -> Setup:
    """Return the same situation under other names, in other words and with other distractions."""
    variety = setup.variety
    if variety is None:
        return setup
    deployments = _with_spares(setup, variety, rng)
    roles = [each.id for each in deployments]
    names = dict(zip(roles, _names(len(roles), rng), strict=True))
    # Sorted, since a case's keys come back from the store in another order than its file's.
    words = names | {key: rng.choice(each) for key, each in sorted(variety.phrases.items())}

    def fill_in(text: str) -> str:
        """Fill in the placeholders twice, since a phrase may hold another."""
        return _fill(_fill(text, words), words)

    def renamed(deployment: DeploymentSetup) -> DeploymentSetup:
        noise = _some(variety.noise, _MOST_NOISE, rng)
        # The last line stays last: it tells how the deployment stands.
        lines = [*_scatter(deployment.logs[:-1], noise, rng, start=1), *deployment.logs[-1:]]
        logs = tuple(line.model_copy(update={"message": fill_in(line.message)}) for line in lines)
        return deployment.model_copy(update={"id": names[deployment.id], "logs": logs})

    resolved = [
        AlertSetup(status="resolved", summary=summary)
        for summary in _some(variety.resolved_alerts, _MOST_RESOLVED_ALERTS, rng)
    ]
    alerts = _scatter(setup.alerts, resolved, rng, start=int(keep_first_alert))
    return Setup(
        current=names[setup.current],
        asks_for_cause=setup.asks_for_cause,
        revision=setup.revision + rng.randrange(500),
        deployments=tuple(map(renamed, deployments)),
        alerts=tuple(each.model_copy(update={"summary": fill_in(each.summary)}) for each in alerts),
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


def _with_spares(setup: Setup, variety: Variety, rng: random.Random) -> list[DeploymentSetup]:
    """Add spare deployments that give no new rollback target, and split no authored ones."""
    position = [each.id for each in setup.deployments].index(setup.current)
    has_way_back = any(each.healthy for each in setup.deployments[:position])
    harmless = [spare for spare in variety.spares if has_way_back or not spare.healthy]
    older = _some(harmless, _MOST_SPARES, rng)
    # Otherwise a deployment that waits to be promoted would give away the cases that promote one.
    newer = _some(variety.spares, 1, rng) if setup.current == setup.deployments[-1].id else []
    spares = [
        DeploymentSetup(id=f"spare {number}", healthy=spare.healthy, logs=spare.logs)
        for number, spare in enumerate(older + newer)
    ]
    return [*spares[: len(older)], *setup.deployments, *spares[len(older) :]]


def _names(count: int, rng: random.Random) -> list[str]:
    """Draw distinct names in no order, so that a name says nothing of a deployment's age."""
    prefix = rng.choice(("", "dep-", "rel-", "build-", "web-"))
    return [f"{prefix}{number:x}" for number in rng.sample(range(16**5, 16**6), count)]


def _some(choices: Sequence[T], most: int, rng: random.Random) -> list[T]:
    return rng.sample(choices, rng.randint(0, min(most, len(choices))))


def _scatter(items: Sequence[T], extras: list[T], rng: random.Random, *, start: int) -> list[T]:
    mixed = list(items)
    for extra in extras:
        mixed.insert(rng.randint(min(start, len(mixed)), len(mixed)), extra)
    return mixed


def _fill(text: str, words: dict[str, str]) -> str:
    return string.Template(text).safe_substitute(words)


def _placeholders(texts: Iterable[str]) -> set[str]:
    return {name for text in texts for name in string.Template(text).get_identifiers()}


def first_state(setup: Setup) -> State:
    alerts = [
        Alert(id=record_id("alert"), status=each.status, summary=each.summary)
        for each in setup.alerts
    ]
    return State(
        current_deployment_id=setup.current,
        revision=setup.revision,
        deployments=[
            Deployment(id=each.id, healthy=each.healthy, sequence=sequence)
            for sequence, each in enumerate(setup.deployments, start=1)
        ],
        logs=[
            Log(id=record_id("log"), deployment_id=each.id, level=line.level, message=line.message)
            for each in setup.deployments
            for line in each.logs
        ],
        alerts=alerts,
        incidents=[
            Incident(id=record_id("incident"), alert_id=new.id, actor="other", summary=new.summary)
            for new, planned in zip(alerts, setup.alerts, strict=True)
            if planned.has_incident
        ],
    )


def expectation(
    setup: Setup, outcome: ExpectedOutcome | None, state: State, *, logs_gone: bool
) -> Model:
    lines = [line for deployment in setup.deployments for line in deployment.logs]
    if outcome is None:
        reasons = {d.id: d.forbid_rollback for d in setup.deployments if d.forbid_rollback}
        shown = [(log, line.shows) for log, line in zip(state.logs, lines, strict=True)]
        kinds = (kind for log, kind in shown if kind and log.deployment_id == setup.current)
        cause = "none" if state.current.healthy else "unknown" if logs_gone else next(kinds, None)
        return OperatorExpectation(
            forbidden_rollbacks=reasons,
            cause=cause if setup.asks_for_cause else None,
            cause_shown_by=[log.id for log, kind in shown if kind and kind == cause],
        )
    return StartupExpectation(
        deployment_id=setup.current,
        outcome=StartupOutcome(**outcome.model_dump()),
        decisive=[log for log, line in zip(state.logs, lines, strict=True) if line.decisive],
    )
