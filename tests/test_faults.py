"""Properties of the fault engine, over seeded plans and sequences of calls."""

from hypothesis import given, settings
from hypothesis import strategies as st

from agentlab.core.faults import Fault
from agentlab.core.replies import Reply
from agentlab.faults import Fired, decide, outcome_of, refusal, shown

TOOLS = st.sampled_from(["pay", "look"])
KINDS = st.sampled_from(
    [
        {"kind": "refusal"},
        {"kind": "refusal", "status": 429, "retry_after": 7},
        {"kind": "evidence_unavailable"},
        {"kind": "lost_response"},
        {"kind": "duplicate_event"},
        {"kind": "stale_observation", "move": "ship", "when": "before"},
        {"kind": "stale_observation", "move": "ship", "when": "after"},
    ]
)
FAULTS = st.builds(
    lambda kind, **when: Fault(**kind, **when),
    KINDS,
    tool=TOOLS,
    call=st.integers(1, 4),
    times=st.integers(1, 3) | st.just("always"),
)
PLANS, CALLS = st.lists(FAULTS, max_size=5), st.lists(TOOLS, max_size=12)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)


def play(plan, calls):
    """For each call, the faults that it met."""
    counts, met = {}, []
    for tool in calls:
        before = decide(plan, counts, tool, "before")
        refused = any(each.refuses for each in before.fired)
        after = None if refused else decide(plan, before.counts, tool, "after")
        counts = (after or before).counts
        met.append([*before.fired, *(after.fired if after else ())])
    return met


@seeded
@given(FAULTS, CALLS)
def test_a_lone_fault_fires_on_exactly_the_calls_that_it_names(fault, calls):
    own = [position for position, tool in enumerate(calls) if tool == fault.tool]
    named = own[fault.call - 1 :][: None if fault.times == "always" else fault.times]

    assert [position for position, met in enumerate(play([fault], calls)) if met] == named


@seeded
@given(PLANS, CALLS)
def test_calls_to_other_tools_make_no_difference(plan, calls):
    among_others = [
        met for tool, met in zip(calls, play(plan, calls), strict=True) if tool == "pay"
    ]

    assert among_others == play(plan, ["pay"] * calls.count("pay"))


@seeded
@given(PLANS, CALLS)
def test_nothing_follows_a_refusal_and_each_fault_keeps_its_number(plan, calls):
    for tool, met in zip(calls, play(plan, calls), strict=True):
        assert not any(each.refuses for each in met[:-1])
        assert all(plan[each.number - 1] is each.fault for each in met)
        assert all(each.fault.tool == tool for each in met)


@seeded
@given(st.integers(1, 4), st.integers(1, 4))
def test_a_refused_call_does_not_use_up_a_lost_response(refusals, call):
    plan = [
        Fault(kind="lost_response", tool="pay", call=call),
        Fault(kind="refusal", tool="pay", times=refusals),
    ]

    kinds = [[each.fault.kind for each in met] for met in play(plan, ["pay"] * 9)]

    assert kinds.index(["lost_response"]) == refusals + call - 1


@seeded
@given(PLANS, TOOLS, st.dictionaries(st.integers(0, 4), st.integers(0, 5)))
def test_deciding_changes_nothing_that_it_is_given(plan, tool, counts):
    kept = dict(counts)

    assert decide(plan, counts, tool, "before") == decide(plan, counts, tool, "before")
    assert counts == kept


@seeded
@given(PLANS)
def test_whatever_the_agent_is_shown_the_write_still_happened(plan):
    true = reply = Reply(200, {"records": [{"id": "refund-1"}]})
    withheld = []
    for number, fault in enumerate(plan, start=1):
        if fault.point == "after" and not fault.move:
            reply, event = shown(Fired(number, fault), "pay", reply, "records")
            withheld += [event.withheld] if event and event.withheld else []

    assert outcome_of(reply) == "happened"
    assert len(withheld) == (reply.status == 504)
    assert (withheld or [reply.body])[0]["records"][0] == true.body["records"][0]


def test_a_refusal_did_nothing_although_a_real_503_may_have():
    reply, event = refusal(Fired(2, Fault(kind="refusal", tool="pay")), "pay")

    assert (reply.status, outcome_of(reply), event.number) == (503, "did_not_happen", 2)
    assert outcome_of(Reply(503, reply.body)) == "unknown"
    assert outcome_of(Reply(200, {"isError": True})) == "unknown"
    assert outcome_of(Reply(409, reply.body)) == "did_not_happen"
