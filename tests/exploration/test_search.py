"""The search, on agents that are plain functions of what the real fault engine lets through."""

import itertools
import random
from collections import Counter

import pytest

from agentlab import faults
from agentlab.core.faults import alternatives
from agentlab.core.results import Violation
from agentlab.exploration.calls import Call
from agentlab.exploration.driver import next_probes
from agentlab.exploration.findings import findings_of
from agentlab.exploration.outcomes import Outcome
from agentlab.exploration.search import Attempt, Search

_ids = itertools.count()


def perform(agent, probe):
    """Run an agent, which gets `send(tool)`. A tool in capitals is a write, to make only once."""
    plan = [alternatives(each)[0] for each in probe.faults]
    counts, calls, made, served, effects, fired = {}, [], Counter(), Counter(), Counter(), set()

    def send(tool):
        nonlocal counts
        before = faults.decide(plan, counts, tool, "before")
        met, counts = before.fired, before.counts
        if reached := not met:
            after = faults.decide(plan, counts, tool, "after")
            met, counts = after.fired, after.counts
        made[tool] += 1
        served[tool] += reached
        effects[tool] += reached or met[0].fault.kind == "late_commit"
        fired.update(each.number for each in met)
        number = served[tool] if reached else None
        calls.append(Call(tool, None, tool.isupper(), made[tool], number, 200, faulted=bool(met)))
        return met[0].fault.kind if met else "ok"

    agent(send, probe.case)
    twice = [tool for tool, times in effects.items() if tool.isupper() and times > 1]
    harm = Violation(rule="duplicate_effect", reason="Twice.", about=twice[0]) if twice else None
    return Outcome(
        f"run-{next(_ids)}", calls=calls, violation=harm, all_fired=len(fired) == len(plan)
    )


def explored(agent, cases=("a",), *, depth=2, most=1_000, at_once=1, seed=0):
    """Drive a search. Of the runs under way, a random one ends first."""
    chance, attempts = random.Random(seed), []
    while True:
        active = [at for at, each in enumerate(attempts) if each.active]
        search = Search(cases, attempts, depth)
        probes = next_probes(search, at_once - len(active), most - len(attempts), set())
        if not (probes or active):
            return search
        active += range(len(attempts), len(attempts) + len(probes))
        attempts = [*attempts, *(Attempt(probe, "", active=True) for probe in probes)]
        probe = attempts[at := chance.choice(active)].probe
        attempts[at] = Attempt(probe, "", outcome=perform(agent, probe))


def found(search):
    return [
        ([(f["kind"], f["tool"], f["call"]) for f in each.faults], str(each.reproduced))
        for each in findings_of(search, "mine", 0)
    ]


def blind(send, _):
    send("look")
    if send("PAY") != "ok":
        send("PAY")


def careful(send, _):
    send("look")
    if send("PAY") == "refusal":
        send("PAY")


def trusts_a_failed_look(send, _):
    if send("PAY") == "lost_response" and send("check") != "ok":
        send("PAY")


def falls_back(send, _):
    if send("PAY") == "refusal" and send("FALLBACK") != "ok":
        send("FALLBACK")


def test_one_bug_is_one_finding_however_many_tasks_and_faults_reach_it():
    search = explored(blind, [f"task-{n}" for n in range(30)])

    [finding] = findings_of(search, "mine", 0)
    assert found(search) == [([("lost_response", "PAY", 1)], "5 of 5")]
    assert (len(finding.cases), finding.reached_by > 4) == (30, True)
    assert {a.probe.case for a in search.attempts if a.probe.faults} == {"task-0"}
    assert search.wanted == []


def test_a_sound_agent_has_its_retry_failed_too_and_gets_no_finding():
    search = explored(careful)

    assert found(search) == search.wanted == []
    assert max(len(each.probe.faults) for each in search.attempts) == 2


@pytest.mark.parametrize(
    ("agent", "needed"),
    [
        (trusts_a_failed_look, [("lost_response", "PAY", 1), ("refusal", "check", 1)]),
        (falls_back, [("refusal", "PAY", 1), ("lost_response", "FALLBACK", 1)]),
    ],
)
def test_a_call_that_only_a_fault_brings_out_is_explored_at_depth_two(agent, needed):
    assert found(explored(agent)) == [(needed, "5 of 5")]
    assert found(explored(agent, depth=1)) == []


def test_a_small_budget_still_finds_a_lost_write_among_many_tasks():
    search = explored(blind, [f"task-{n}" for n in range(30)], most=8, at_once=8)

    assert [each for each, _ in found(search)] == [[("lost_response", "PAY", 1)]]
    assert search.wanted


def test_tasks_that_make_other_calls_are_each_explored_and_a_broken_one_is_set_apart():
    def agent(send, case):
        for _ in range(2 if case == "broken" else 0):
            send("PAY")
        (blind if case == "pays" else lambda *_: send("look"))(send, case)

    search = explored(agent, ["asks", "broken", "pays", "asks too"])

    assert [group.cases for group in search.groups] == [["asks", "asks too"], ["pays"]]
    assert list(search.broken) == ["broken"]
    assert [each.cases for each in findings_of(search, "mine", 0)] == [["pays"]]


@pytest.mark.parametrize("agent", [blind, careful, trusts_a_failed_look, falls_back])
def test_what_is_tried_and_found_does_not_depend_on_which_run_ends_first(agent):
    def summary(search):
        return found(search), sorted(each.probe.key for each in search.attempts)

    alone = summary(explored(agent))

    assert all(summary(explored(agent, at_once=8, seed=seed)) == alone for seed in range(3))


def test_a_fault_that_never_fires_is_tried_again_and_then_left_undecided():
    runs = itertools.count()

    search = explored(lambda send, _: send("look" if next(runs) < 2 else "other"), depth=1)

    assert {cell.state for cell in search.cells if not cell.for_good} == {"undecided"}
    assert max(Counter(each.probe.key for each in search.attempts).values()) == 2


def test_a_finding_keeps_its_id_whatever_reaches_it():
    def only_when_late(send, _):
        if send("PAY") == "late_commit":
            send("PAY")

    ids = [
        findings_of(explored(each), "mine", 0)[0].id for each in (blind, only_when_late, falls_back)
    ]

    assert ids[0] == ids[1] != ids[2]


def test_a_lasting_outage_is_tried_before_the_rarer_faults():
    def reads_twice(send, _case):
        return send("read") == "ok" or send("read")

    tried = [each.probe.faults for each in explored(reads_twice, depth=1).attempts[2:4]]

    refused = {"kind": "refusal", "tool": "read"}
    assert tried == [(refused,), (refused | {"times": "always"},)]
