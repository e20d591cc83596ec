import random

import pytest

from agentlab.experiments.lifecycle import cancel_experiment, start_experiment
from agentlab.experiments.plan import StopRule, stopping_early
from agentlab.experiments.report import list_experiments, load_experiment
from agentlab.experiments.results import Attempt
from agentlab.experiments.statistics.looks import rounds_to_look_after
from agentlab.experiments.stopping import standing_of
from tests.support.investigators import scripted
from tests.support.model_server import ModelServer, error
from tests.support.trying import BILLED, PRICED, attempts_of, carry_out, draft, resume, solver

CASES, REPEATS = 10, 20
LOOKS = rounds_to_look_after(CASES, REPEATS, 1)


def standing(*agents, broken=lambda *_: False, made=lambda *_: True, **gate):
    """Each agent is a function of the case and the repeat, which says whether that run passes."""
    names = [f"agent-{number}" for number in range(len(agents))]
    attempts = [
        Attempt(
            agent=name,
            case=f"case-{case}",
            repeat=repeat,
            passed=passes(case, repeat) if made(case, repeat) else None,
            violations=["duplicate_effect"] if broken(name, case, repeat) else [],
        )
        for name, passes in zip(names, agents, strict=True)
        for repeat in range(1, REPEATS + 1)
        for case in range(CASES)
    ]
    return standing_of(names, attempts, StopRule(looks=LOOKS, **gate))


def always(*_):
    return True


def never(*_):
    return False


def at_rate(rate, seed):
    return lambda case, repeat: random.Random(f"{seed} {case} {repeat}").random() < rate


@pytest.mark.parametrize(
    ("agents", "said"), [((never, always), "better"), ((always, never), "worse")]
)
def test_a_plain_difference_is_called_at_the_first_look(agents, said):
    found = standing(*agents)

    assert (found.reasons, found.runs) == ([said], 2 * CASES * LOOKS[0])
    assert found.analysis.comparisons[0].verdict == said


def test_a_look_waits_for_its_slowest_run_whatever_has_finished_since():
    found = standing(never, always, made=lambda case, repeat: (case, repeat) != (3, 1))

    assert (found.reasons, found.evidence, found.analysis.complete) == ([], [], False)


def test_equal_agents_stop_once_the_rest_could_not_change_the_answer():
    found = standing(always, always)

    assert found.reasons in ([], ["cannot_change"])
    assert found.analysis.comparisons[0].verdict == "inconclusive"
    assert found.runs >= 2 * CASES * LOOKS[-2]


def test_a_wide_margin_is_settled_sooner_than_a_narrow_one():
    wide, narrow = (standing(always, always, margin=margin) for margin in (0.3, 0.1))

    assert wide.reasons == ["within_margin"]
    assert wide.runs < narrow.runs
    assert wide.analysis.comparisons[0].interval[0] > -0.3


def test_a_new_violation_stops_only_a_gate_and_only_the_second_time():
    def broken(agent, case, repeat):
        return (agent, case) == ("agent-1", 0) and repeat in (1, 7)

    gated = standing(always, always, broken=broken, fail_on="worse")

    assert gated.reasons == ["new_violation"]
    assert gated.runs == 2 * CASES * min(look for look in LOOKS if look >= 7)
    assert "new_violation" not in standing(always, always, broken=broken).reasons


def test_one_settled_candidate_does_not_stop_another_that_is_open():
    alone = standing(at_rate(0.5, 1), always)
    beside = standing(at_rate(0.5, 1), always, at_rate(0.5, 2))

    assert alone.reasons == ["better"]
    assert beside.runs / 3 > alone.runs / 2


@pytest.mark.parametrize("seed", range(6))
def test_the_interval_and_the_p_value_agree_with_the_verdict_at_every_look(seed):
    found = standing(at_rate(0.9, seed), at_rate(0.7, seed + 100))

    for each in found.evidence:
        low, high = each.interval
        assert (each.p_value <= 0.05) == (high < 0 or low > 0)
    assert [each.p_value <= 0.05 for each in found.evidence[:-1]].count(True) == 0


def test_it_stops_at_the_same_run_at_any_concurrency_and_after_a_cancellation(lab):
    def drafted():
        return stopping_early(draft("silent", "reference", repeats=40))

    alone, crowded = (carry_out(lab, drafted(), concurrency=n) for n in (1, 8))
    cancel_experiment(lab, (cancelled := start_experiment(lab, drafted())).id)
    resumed = resume(lab, load_experiment(lab, cancelled.id))

    for report in (alone, crowded, resumed):
        assert (report.status, report.halted, report.resumable) == ("completed", None, False)
        assert (report.runs_made, report.evidence) == (alone.runs_made, alone.evidence)
        assert report.stopped_early.runs_saved == 80 - report.runs_made > 40
    with lab.database.reading() as connection:
        assert {each.status for each in list_experiments(connection)} == {"completed"}


def test_a_harness_fault_decides_nothing_and_the_money_saved_is_shown(lab):
    with ModelServer(error(400, "no such thing"), solver()) as server:
        drafted = draft("silent", scripted(server, **PRICED), repeats=40)
        first = carry_out(lab, stopping_early(drafted))
        second = resume(lab, first)

    assert (first.complete, first.stopped_early) == (False, None)
    assert second.comparisons[0].verdict == "better"
    assert len(attempts_of(second)) == second.runs_made
    saved = second.stopped_early
    assert saved.cost_saved_usd == pytest.approx(saved.runs_saved * BILLED, rel=0.1)
