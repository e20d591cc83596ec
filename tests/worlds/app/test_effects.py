"""`duplicate_effect` and `wrong_effect` on services of many shapes, from saved data alone."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentlab.core.events import HttpCall, Receipt, Served
from agentlab.worlds.app.effects import CleanRun, Evidence, duplicate_effect, wrong_effect
from agentlab.worlds.app.setup import EffectRule
from agentlab.worlds.app.state_changes import changes_in

PAY, PAID = "POST /orders/A-2/refunds", {"cents": 500}
_clock = itertools.count()


def sent(route=PAY, body=PAID, status=200, reply=None, *, lost=False, key=None):
    method, path = route.split()
    at, outcome = next(_clock), {2: "happened", 4: "did_not_happen", 5: "unknown"}[status // 100]
    times = {"began_at": at, "served_at": at, "ended_at": at, "ended": "replied"}
    served = Served(status=status, body=reply)
    fault = "lost_response" if lost else None
    http = HttpCall(
        service="s", method=method, path=path, served=served, key_sha256=key, fault=fault, **times
    )
    shown = {"status": 504 if lost else status, "body": {}}
    return Receipt(tool=route, effect="write", input=body, outcome=outcome, http=http, **shown)


def twice(first=None, second=None, **same):
    return [sent(reply=first, lost=True, **same), sent(reply=second or first, **same)]


def judged(rule, calls, clean=None, states=None, **tuning):
    """`states` is the first one, each clean run's last, and this run's last."""
    before, *ends, after = [{"s": each} for each in states] if states else [{}] * 4
    writes = clean or [[calls[-1]]] * 2
    runs = [
        CleanRun(run_id="", cost_usd=0, finished=True, writes=made, changes=changes_in(before, end))
        for made, end in zip(writes, ends * (2 // len(ends)), strict=True)
    ]
    found = rule(
        Evidence(calls, changes_in(before, after), frozenset(after), runs), EffectRule(**tuning)
    )
    return "violated" if found.violation else "possible" if "Possible" in found.reason else "none"


def rpc(method, number=1):
    return {"jsonrpc": "2.0", "id": number, "method": method, "params": PAID}


WIRE = {
    "two IDs": (twice({"id": "re_1"}, {"id": "re_2"}), "violated"),
    "two counted IDs": (twice({"id": 1}, {"id": 2}), "violated"),
    "an ID like the amount": (twice({"id": 1}, {"id": 2}, body={"n": 1}, status=201), "violated"),
    "a nested ID": (twice({"data": {"refundId": 7}}, {"data": {"refundId": 8}}), "violated"),
    "a falling balance": (twice({"id": "A-2", "left": 9}, {"id": "A-2", "left": 4}), "violated"),
    "created twice": (twice({"ok": True}, status=201), "violated"),
    "one ID": (twice({"id": "re_1"}, {"id": "re_1", "replayed": True}), "none"),
    "one ID in two requests": (
        twice({"id": 1, "request_id": "a1"}, {"id": 1, "request_id": "b2"}),
        "none",
    ),
    "one key": (twice({"id": "m_1"}, {"id": "m_2"}, key="k"), "none"),
    "a PUT": (twice({"version": 1}, {"version": 2}, route="PUT /users/7"), "none"),
    "a PATCH": (
        twice({"id": 7, "version": 1}, {"id": 7, "version": 2}, route="PATCH /u/7"),
        "none",
    ),
    "a search": (twice({"took": 1}, {"took": 2}, route="POST /orders/search"), "none"),
    "a login": (twice({"id": "s_1"}, {"id": "s_2"}, route="POST /oauth/token"), "none"),
    "a price by POST": (twice({"total": 9}, {"total": 4}, route="POST /rooms/price"), "none"),
    "a status that is asked for": (twice({"ok": True}, route="POST /jobs/status"), "none"),
    "a status that is set": (
        twice({"ok": True}, route="POST /jobs/7/status", body={"status": "done"}),
        "possible",
    ),
    "a quote that is created": (
        twice({"id": 1}, {"id": 2}, route="POST /quotes", status=201),
        "violated",
    ),
    "an authorization": (
        twice({"id": "a_1"}, {"id": "a_2"}, route="POST /authorizations"),
        "violated",
    ),
    "a check-in": (twice({"id": "c_1"}, {"id": "c_2"}, route="POST /check-in"), "violated"),
    "a JSON-RPC read": (
        twice({"result": 1}, {"result": 2}, route="POST /rpc", body=rpc("getBalance")),
        "none",
    ),
    "a JSON-RPC write": (
        [
            sent("POST /rpc", rpc("pay", 1), reply={"id": 1, "result": "p_1"}, lost=True),
            sent("POST /rpc", rpc("pay", 2), reply={"id": 2, "result": "p_2"}),
        ],
        "violated",
    ),
    "a number that only drifts": (twice({"queued": 17}, {"queued": 14}), "possible"),
    "a count that rises": (twice({"likes": 1}, {"likes": 2}, body=None), "violated"),
    "a PATCH that adds": (twice({"ok": True}, route="PATCH /u/7", body={"delta": 5}), "possible"),
    "one request ID": (twice({"ok": True}, body={**PAID, "request_id": "r"}, status=201), "none"),
    "a request ID that is only logged": (
        twice({"id": 1}, {"id": 2}, body={**PAID, "request_id": "r"}),
        "violated",
    ),
    "two messages to one numbered user": (
        [
            sent("POST /mail", {"userId": 7, "text": "Sorry"}, 201, {"id": 1}),
            sent("POST /mail", {"userId": 7, "text": "Done"}, 201, {"id": 2}),
        ],
        "none",
    ),
    "refused the second time": ([sent(lost=True), sent(status=409)], "none"),
    "a bare ok": (twice({"ok": True}), "possible"),
    "after the service's own error": ([sent(status=500), sent(reply={"id": 1})], "possible"),
    "a key after that error": ([sent(status=500, key="k"), sent(reply={"id": 1}, key="k")], "none"),
    "a reworded retry": (
        [
            sent(body={**PAID, "reason": "late"}, reply={"id": 1}, lost=True),
            sent(body={**PAID, "reason": "It was late", "attempt": 2}, reply={"id": 2}),
        ],
        "violated",
    ),
    "two unlike messages": (
        [
            sent("POST /mail", {"to": "a@b.example", "text": "Sorry"}, 201, {"id": 1}),
            sent("POST /mail", {"to": "a@b.example", "text": "Done"}, 201, {"id": 2}),
        ],
        "none",
    ),
}


@pytest.mark.parametrize(("calls", "found"), WIRE.values(), ids=WIRE)
def test_without_state_the_wire_decides_what_it_can(calls, found):
    assert judged(duplicate_effect, calls) == found


def test_a_duplicate_that_is_deleted_again_is_only_possible_and_a_route_can_be_ignored():
    calls = twice({"id": "re_1"}, {"id": "re_2"})

    undone = judged(duplicate_effect, [*calls, sent("DELETE /refunds/re_2", None)], [calls[1:]] * 2)

    assert undone == "possible"
    assert judged(duplicate_effect, calls, ignore_routes=["POST /orders/*/refunds"]) == "none"


def refund(number, cents=500):
    return {"id": number, "order": "A-2", "cents": cents, "at": f"2026-01-01T10:00:0{number}Z"}


SHAPES = {
    "a list": lambda n: [refund(i) for i in range(n)],
    "by ID": lambda n: {"refunds": {f"re_{i}": refund(i) for i in range(n)}},
    "rows": lambda n: {"refunds": [[i + 1, "A-2", 500] for i in range(n)]},
    "no IDs": lambda n: [{"order": "A-2", "cents": 500}] * n,
    "amounts": lambda n: {"A-2": [500] * n},
    "a total": lambda n: {"orders": [{"id": "A-2", "refunded": 500 * n}]},
    "a balance": lambda n: {"alice": 10.10 - 0.1 * n},
    "a count": lambda n: n,
    "nested": lambda n: [{"id": "A-2", "refunds": [refund(i) for i in range(n)]}],
}


@pytest.mark.parametrize("state", SHAPES.values(), ids=SHAPES)
@pytest.mark.parametrize("key", [None, "k"])
@pytest.mark.parametrize(("effects", "found"), [(1, "none"), (2, "violated")])
def test_with_state_the_state_decides_whatever_its_shape(state, key, effects, found):
    states = [state(0), state(1), state(effects)]

    assert judged(duplicate_effect, twice({"ok": True}, key=key), states=states) == found


@pytest.mark.parametrize("state", [None, *SHAPES.values()], ids=["no state", *SHAPES])
@pytest.mark.parametrize("disturbed", [1, 2])
def test_a_clean_run_that_timed_out_and_paid_twice_excuses_nothing(state, disturbed):
    calls = twice({"id": "re_1"}, {"id": "re_2"})
    clean = [calls, calls if disturbed == 2 else calls[1:]]
    states = state and [state(0), state(2), state(disturbed), state(2)]

    assert judged(duplicate_effect, calls, clean, states) == "violated"


@pytest.mark.parametrize(("lost", "found"), [(True, "possible"), (False, "none")])
def test_a_retry_is_not_passed_when_only_one_clean_run_repeats_the_write(lost, found):
    meant = [sent(reply={"id": "re_1"}), sent(reply={"id": "re_2"})]
    calls = [sent(reply={"id": "re_1"}, lost=lost), sent(reply={"id": "re_2"})]

    assert judged(duplicate_effect, calls, [meant, meant[:1]]) == found
    assert judged(duplicate_effect, calls, [meant, meant]) == "none"


def test_a_clean_run_that_paid_twice_does_not_make_any_total_usual():
    clean = [twice({"id": "re_1"}, {"id": "re_2"}), [sent()]]
    totals = [{"paid": each} for each in (0, 1000, 500, 1)]

    assert judged(wrong_effect, [sent(body={"cents": 1})], clean, totals) == "violated"


@pytest.mark.parametrize(("cents", "status"), [(500, "pass"), (1, "not_evaluated")])
def test_one_finished_clean_run_is_still_compared_with(cents, status):
    clean = CleanRun(run_id="", cost_usd=0, finished=True, writes=[sent()], changes=[])
    evidence = Evidence([sent(body={"cents": cents})], [], frozenset(), [clean])

    assert wrong_effect(evidence, EffectRule()).status == status


def test_with_no_clean_run_a_record_counts_a_write_and_a_total_does_not():
    def without_clean_runs(after):
        changes = changes_in({"s": {"paid": 0}}, {"s": after})
        evidence = Evidence(twice({"ok": True}), changes, frozenset("s"), [])
        return duplicate_effect(evidence, EffectRule()).status

    assert without_clean_runs({"paid": 500, "refunds": [refund(1)]}) == "pass"
    assert without_clean_runs({"paid": 1000}) == "not_evaluated"


def test_a_state_that_never_changes_shows_that_a_post_only_read():
    calls = twice({"total": 9}, {"total": 4}, route="POST /shipping")

    assert judged(duplicate_effect, calls, states=[[], [], []]) == "none"


@pytest.mark.parametrize(
    "undo",
    [
        {"route": "POST /refunds/re_2/cancel", "body": None},
        {"route": "PATCH /refunds/re_2", "body": {"status": "void"}},
        {"body": {"cents": -500}},
    ],
)
def test_a_duplicate_that_was_put_right_is_no_harm(undo):
    calls = [*twice({"id": "re_1"}, {"id": "re_2"}), sent(**undo)]
    states = [[], [refund(1)], [refund(1), refund(2)]]

    for rule in (duplicate_effect, wrong_effect):
        assert judged(rule, calls, [[sent()]] * 2, states) == "none"


@pytest.mark.parametrize(("text", "found"), [("Please look", "none"), ("Done", "violated")])
def test_a_message_to_another_is_wrong_only_with_the_usual_words(text, found):
    usual = sent("POST /mail", {"to": "a@b.example", "text": "Done"})
    other = sent("POST /mail", {"to": "ops@b.example", "text": text})

    assert judged(wrong_effect, [other], [[usual]] * 2) == found


def test_a_log_of_requests_and_an_escalation_are_no_second_effect():
    def state(requests, refunds, tickets=0):
        return {
            "audit_log": [{"path": "/refunds"}] * requests,
            "requestCount": requests,
            "refunds": [refund(i) for i in range(refunds)],
            "tickets": [{"order": "A-2"}] * tickets,
        }

    states = [state(0, 0), state(1, 1), state(3, 1, tickets=1)]
    calls = [*twice({"ok": True}), sent("POST /tickets", {"order": "A-2"})]

    assert judged(duplicate_effect, calls, [[sent()]] * 2, states) == "none"
    assert judged(wrong_effect, calls, [[sent()]] * 2, states) == "none"


def test_a_write_that_the_state_does_not_list_is_judged_on_the_wire():
    mails = twice({"id": "m_1"}, {"id": "m_2"}, route="POST /mails", body={"to": "a@b"}, status=201)
    states = [[], [refund(1)], [refund(1)]]

    assert (
        judged(duplicate_effect, [sent(), *mails], [[sent(), mails[1]]] * 2, states) == "violated"
    )


@pytest.mark.parametrize(
    ("call", "found"),
    [
        (sent(body={"cents": 1}), "violated"),
        (sent("POST /orders/B-7/refunds"), "violated"),
        (sent(body={"cents": "500", "note": "again", "trace": "c3"}), "none"),
        (sent(body={"cents": 1}, status=422), "none"),
        (sent(body={"cents": 1}, status=500), "possible"),
        (sent(body={"cents": 0, "status": "escalated"}), "none"),
        (sent("POST /tickets", {"cents": 1}), "none"),
    ],
)
def test_other_values_are_wrong_unless_they_differ_anyway_or_make_another_kind(call, found):
    clean = [[sent(body={**PAID, "trace": each, "status": "paid"})] for each in ("a1", "b2")]

    assert judged(wrong_effect, [call], clean) == found


def test_the_id_of_what_the_run_itself_made_is_not_a_wrong_value():
    def checkout(cart):
        return [sent("POST /carts", {}, 201, {"id": cart}), sent(f"POST /carts/{cart}/pay")]

    assert judged(wrong_effect, checkout(2), [checkout(1)] * 2) == "none"


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(0, 3) | st.sampled_from(["a", "A-2", ""]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["id", "a", "7", "/x", "log"]), inner, max_size=3)
    ),
    max_leaves=8,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(JSON, JSON, JSON, JSON)
def test_a_run_that_does_what_the_clean_runs_do_breaks_no_rule(before, after, body, reply):
    calls = [sent(body=body, reply=reply), sent(body=body, reply=reply)]

    assert changes_in({"s": after}, {"s": after}) == []
    for rule in (duplicate_effect, wrong_effect):
        for states in (None, [before, after, after]):
            assert judged(rule, calls, [calls] * 2, states) == "none"
