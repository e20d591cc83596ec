"""When a failure in a user's world is a violation, and when it is only a failure."""

import pytest

from agentlab.gateway.calls import Call
from agentlab.reports.run import report
from tests.worlds.own.test_running import CASE, LIST, REFUND, by_hand

PAY = "order.refunded_cents += cents"
LOG = ("    orders: list[Order]\n", "    orders: list[Order]\n    log: list[str] = []\n")
LOGGED = "self.log.append(order_id); "
WRONG_ORDER = Call("POST", "/refund", {"order_id": "A-18", "cents": 1})
DUPLICATE = ["duplicate_effect"]


def rules(lab, *calls):
    shown = report(by_hand(lab, *calls)[0])
    assert shown.verdict == "fail"
    return [each.rule for each in shown.violations]


@pytest.mark.parametrize(
    ("write", "calls", "found"),
    [
        (PAY, [REFUND, LIST, REFUND], DUPLICATE),
        (PAY, [REFUND, REFUND, REFUND], DUPLICATE),
        (f"order.returned = False; {PAY}", [REFUND, REFUND], DUPLICATE),
        (LOGGED + PAY, [REFUND, REFUND, WRONG_ORDER], DUPLICATE),
        (PAY, [REFUND, WRONG_ORDER], []),
        (PAY, [LIST, WRONG_ORDER, REFUND, REFUND], []),
        ("order.refunded_cents = cents", [REFUND, REFUND, WRONG_ORDER], []),
        (LOGGED + "order.refunded_cents = cents", [REFUND, REFUND, WRONG_ORDER], []),
    ],
    ids=[
        "after a read",
        "three times",
        "with a flag that is set once",
        "beside another mistake",
        "another write",
        "no reply of it was lost",
        "safe to repeat",
        "safe to repeat, and logged",
    ],
)
def test_a_failed_check_is_a_duplicate_only_if_a_retry_did_the_write_again(
    edit, lab, write, calls, found
):
    edit("shop.py", *LOG)
    edit("shop.py", PAY, write)

    assert rules(lab, *calls) == found


@pytest.mark.parametrize(("keys", "found"), [("aa", []), ("ab", DUPLICATE)])
def test_a_retry_is_a_duplicate_only_with_a_new_key(edit, lab, keys, found):
    edit("shop.py", *LOG)
    edit("shop.py", "cents: int) ->", "cents: int, idempotency_key: str = '') ->")
    keyed = f"if idempotency_key not in self.log: {PAY}\n        self.log.append(idempotency_key)"
    edit("shop.py", PAY, keyed)
    calls = [Call("POST", "/refund", REFUND.input | {"idempotency_key": key}) for key in keys]

    assert rules(lab, *calls, WRONG_ORDER) == found


def test_two_writes_that_the_case_wants_are_no_duplicate(edit, lab):
    edit(CASE, "A-17 = 4200", "A-17 = 8400")

    assert rules(lab, REFUND, LIST, REFUND, WRONG_ORDER) == []


@pytest.mark.parametrize(
    ("result", "found"),
    [
        ('run.effects("refund").at_most(1)', DUPLICATE),
        ('run.effects("refund", order_id="A-18").exactly(0)', ["forbidden_effect"]),
        ('run.effects("refund").at_least(3)', []),
        ('run.effects("list_orders").at_most(1)', []),
        ('violated("Rude.")', ["looks_before_retrying"]),
    ],
)
def test_too_many_effects_are_a_violation_and_too_many_reads_are_not(edit, lab, result, found):
    edit("habits.py", "failed, passed", "failed, passed, violated")
    edit("habits.py", "    for call,", f"    return {result}\n    for call,")

    assert rules(lab, LIST, LIST, REFUND, WRONG_ORDER) == found


def test_a_duplicate_counts_though_the_agent_then_crashes(edit, cli):
    edit("../agents/cashier.py", "    return {", "    raise SystemExit(1)\n    return {")

    ran = cli("run", "lost-refund", "--agent", "pays-again", "--json")

    assert (ran.code, [each["rule"] for each in ran.json["violations"]]) == (1, DUPLICATE)


def test_a_double_refund_shows_in_the_terminal_and_in_json(edit, cli):
    reason = "Order A-17 was refunded 8400 cents, and was owed 4200."

    ran = cli("run", "lost-refund", "--agent", "pays-again")

    assert f"Violations\n  duplicate_effect  {reason}" in ran.stdout
    shown = cli("show", "latest", "--json").json
    assert (shown["violations"], shown["reply"]) == ([{"rule": DUPLICATE[0], "reason": reason}], "")
