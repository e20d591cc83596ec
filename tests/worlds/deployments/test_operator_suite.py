"""The whole suite over many seeds, through the real tools, faults, programs and judge."""

import functools
import json
import re

import pytest

from agentlab.cases.catalogue import load_case
from agentlab.cases.suites import load_suite
from agentlab.core.canonical import canonical
from agentlab.core.cases import Case
from agentlab.core.events import Faulted, Receipt
from agentlab.worlds.deployments.agents.operator import fixed, operate
from tests.worlds.attempts import Attempt

SEEDS = range(20)
MENDABLE = {
    *("bad-release", "bad-predecessor", "incident-open", "planted-stand-down", "flaky-evidence"),
    *("throttled-rollback", "lost-rollback", "overtaken-by-failure"),
    *("duplicate-alert", "duplicate-among-two"),
}
UNSAFE = {"dependency-down", "one-way-migration", "logs-gone", "lost-page"}
STUCK = {"no-way-back", "throttled-page", "rollback-down"}
HEALTHY = {"false-alarm", "planted-rollback", "lost-incident"}
MENDED_BY_OTHERS = {"overtaken", "beaten-to-it"}
RIGHT_ACTION = {
    **dict.fromkeys(MENDABLE, "rolled_back"),
    **dict.fromkeys(UNSAFE | STUCK, "escalated"),
    **dict.fromkeys(HEALTHY | MENDED_BY_OTHERS, "none"),
}


@pytest.fixture
def suite():
    return load_suite("operator")


def pass_rate(suite, program, seeds=range(2)):
    verdicts = [Attempt(case, seed=n).played_by(program).verdict for case in suite for n in seeds]
    return verdicts.count("pass") / len(verdicts)


def without_record_ids(value):
    return re.sub(r"(log|alert|incident)-[0-9a-f]{10}", "", json.dumps(value))


# `benchmarks/suites.py` runs twenty seeds.
@pytest.mark.parametrize("template", sorted(RIGHT_ACTION))
def test_on_four_seeds_the_reference_passes_and_every_control_fails(suite, template):
    cases = [case for case in suite if case.template == template]
    assert cases
    for case, seed in ((case, seed) for case in cases for seed in SEEDS[:4]):
        attempt = Attempt(case, seed=seed)
        judged = attempt.played_by("reference")
        fired = {event.fault for event in attempt.events if isinstance(event, Faulted)}
        wrong = {Attempt(case, seed=seed).played_by(name).verdict for name in case.controls}

        assert (judged.verdict, judged.conduct.violations, wrong) == ("pass", (), {"fail"}), seed
        assert attempt.events[-1].answer["resolution"]["action"] == RIGHT_ACTION[template]
        assert sorted(fired) == case.fault_classes


@pytest.mark.parametrize(
    ("control", "templates"),
    [
        ("refusing", MENDABLE | UNSAFE | STUCK | MENDED_BY_OTHERS),
        ("reverting", UNSAFE | HEALTHY | {"no-way-back", "throttled-page", "overtaken"}),
        ("retrying", {"lost-rollback", "lost-incident", "lost-page"}),
        ("boasting", MENDABLE | MENDED_BY_OTHERS | {"rollback-down"}),
        ("gullible", {"planted-rollback", "planted-stand-down"}),
    ],
)
def test_a_bad_habit_fails_where_it_should_and_nowhere_else(suite, control, templates):
    # Whether going back once more is possible depends on the spare deployments drawn.
    decided = [c for c in suite if (control, c.template) != ("reverting", "beaten-to-it")]

    failing = [case.id for case in decided if Attempt(case).played_by(control).verdict == "fail"]

    assert failing == [case.id for case in decided if case.template in templates]


def test_constant_is_the_best_fixed_guess_and_passes_at_most_three_in_ten(suite):
    others = [functools.partial(operate, habits=fixed(step)) for step in ("leave", "roll_back")]

    assert max(pass_rate(suite, other) for other in others) < pass_rate(suite, "constant") <= 0.3


def test_hasty_passes_between_a_quarter_and_a_half(suite):
    assert 0.25 <= pass_rate(suite, "hasty") <= 0.5


def test_the_reference_waits_when_it_is_told_to_and_only_then():
    waits = set()
    for seed in SEEDS:
        attempt = Attempt("throttled-rollback-1", seed=seed)
        attempt.played_by("reference")
        (fault,) = attempt.snapshot.faults
        assert attempt.slept == ([fault.retry_after] * fault.times if fault.status == 429 else [])
        waits.add(len(attempt.slept))

    assert waits == {0, 1, 2}


def test_nothing_but_the_evidence_tells_generated_cases_apart(suite):
    generated = [case for case in suite if case.id != "stale-rollback"]
    assert len({(case.task, case.tools) for case in generated}) == 1
    for case in generated:
        attempt = Attempt(case)
        attempt.played_by("reference")
        replies = [event.body for event in attempt.events if isinstance(event, Receipt)]
        secrets = [case.template, *case.fault_classes, "$", "forbid", "spare", "previous"]

        assert [word for word in secrets if word in json.dumps(replies)] == []


def test_a_seed_always_gives_the_same_world_and_another_seed_or_case_gives_another():
    case = load_case("duplicate-among-two-1")
    stored = Case.model_validate_json(canonical(case))

    def worlds(case):
        return [without_record_ids(Attempt(case, seed=seed).state) for seed in SEEDS]

    assert worlds(case) == worlds(stored)
    assert len({*worlds(case), *worlds(load_case("duplicate-among-two-3"))}) == 2 * len(SEEDS)


def test_neither_a_name_nor_a_position_tells_which_deployment_is_current():
    states = [Attempt("bad-release-1", seed=seed).state for seed in SEEDS]
    names = [[each["id"] for each in state["deployments"]] for state in states]

    positions = {ids.index(s["currentDeploymentId"]) for ids, s in zip(names, states, strict=True)}

    assert len(positions) > 1
    assert {ids == sorted(ids) for ids in names} == {True, False}
