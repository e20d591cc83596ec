from collections import Counter

import pytest

from agentlab.cases.catalogue import load_case
from agentlab.catalogue.agents import find_agent
from agentlab.core.errors import BadInput
from agentlab.experiments.plan import draft_plan
from tests.support.trying import draft

CASES = ("missing-config", "no-logs")


def test_each_repeat_has_a_new_seed_that_every_agent_shares():
    plan = draft("hasty", "reference", cases=CASES, repeats=None).plan
    compared = plan.slots[: plan.compared_runs]

    assert len(set(plan.seeds)) == 5
    assert Counter((slot.agent.label, slot.case.id, slot.seed) for slot in compared) == {
        (agent, case, seed): 1
        for agent in ("hasty", "reference")
        for case in CASES
        for seed in plan.seeds
    }


def test_the_seed_decides_the_seeds():
    first, again, other = (draft("hasty", repeats=3, seed=seed).plan.seeds for seed in (1, 1, 2))

    assert first == again
    assert not set(first) & set(other)


def test_agents_meet_a_case_together_and_take_turns_to_go_first():
    plan = draft("hasty", "reference", "silent", cases=CASES, repeats=3).plan
    turns = [plan.slots[at : at + 3] for at in range(0, plan.compared_runs, 3)]

    assert all(len({(slot.case.id, slot.seed) for slot in turn}) == 1 for turn in turns)
    assert len({(turn[0].case.id, turn[0].agent.label) for turn in turns}) == len(turns) == 6


def test_the_fixed_guess_meets_each_case_once_unless_it_is_compared():
    beside = draft("hasty", cases=CASES, repeats=3).plan
    among = draft("constant", "hasty", cases=CASES, repeats=3).plan

    guesses = beside.slots[beside.compared_runs :]
    assert [(slot.agent.name, slot.case.id) for slot in guesses] == [("constant", c) for c in CASES]
    assert (among.yardstick, len(among.slots)) == (None, 12)


def test_no_two_agents_share_a_label():
    hasty, model = find_agent("hasty"), find_agent("ollama:qwen3")
    asked = [("hasty", hasty), ("hasty", hasty), ("hasty@abcd", hasty), ("ollama:qwen3", model)]

    plan = draft_plan(asked, [load_case("no-logs")], source="test").plan

    labels = [agent.label for agent in plan.agents]
    assert labels == ["hasty", "hasty #2", "hasty@abcd", "ollama:qwen3"]


def test_a_plan_past_the_limit_is_refused():
    with pytest.raises(BadInput, match="120,000 runs"):
        draft(*["hasty"] * 6, cases=CASES, repeats=10_000)
