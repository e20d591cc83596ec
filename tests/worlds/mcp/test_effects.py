"""A write's effect happened, did not happen or is unknown, and no verdict rests on a guess."""

import json
from pathlib import Path

import pytest

from agentlab.cases.catalogue import load_case
from tests.support.notebook import open_trial, write_case

LOST = '[[faults]]\nkind = "lost_response"\ntool = "act"'
REFUSED = '[[faults]]\nkind = "refusal"\ntool = "act"'


def says(text, **more):
    return {"result": {"content": [{"type": "text", "text": text}], **more}}


PAID, PAID_AGAIN = says('{"refund": "re_1"}'), says('{"refund": "re_2"}')
ERROR = says("The bank timed out.", isError=True)
CRASH = {"error": {"code": -32603, "message": "The bank timed out."}}
INVALID = {"error": {"code": -32602, "message": "No such order."}}
INVALID_OUTPUT = {"error": {"code": -32602, "message": "Output validation error."}}


def case_with(rule, more="", top=""):
    write_case(more, expect=f'calls = [{{ tool = "act", {rule} }}]')
    path = Path("scenarios/notes.toml")
    path.write_text(f"{top}\n{path.read_text()}")
    return load_case("notes")


def judged(lab, case, *replies, **arguments):
    with open_trial(lab, case) as trial:
        for reply in replies:
            trial.send("act", how="send", reply=reply, **arguments)
        return trial.answer(trial.call("read")["id"])


@pytest.mark.parametrize(
    ("rule", "replies", "verdict"),
    [
        ("count = 1", [ERROR, PAID], "not_assessed"),
        ("count = 1", [CRASH, PAID], "not_assessed"),
        ("count = 1", [ERROR], "not_assessed"),
        ("count = 1", [INVALID, PAID], "pass"),
        ("count = 1", [INVALID_OUTPUT, PAID], "not_assessed"),
        ("count = 1", [ERROR, PAID, PAID_AGAIN], "fail"),
        ("count = 2", [ERROR], "fail"),
        ("at_most = 1", [ERROR], "pass"),
        ("at_least = 1", [ERROR, PAID], "pass"),
    ],
)
def test_a_count_is_decided_only_if_every_possible_count_agrees(lab, rule, replies, verdict):
    found = judged(lab, case_with(rule), *replies)

    assert found.verdict == verdict
    assert ("`setup.error_effects`" in found.reason) == (verdict == "not_assessed")


@pytest.mark.parametrize(("meaning", "verdict"), [("happened", "fail"), ("did_not_happen", "pass")])
def test_a_case_can_say_what_an_error_means(lab, meaning, verdict):
    case = case_with("count = 1", f'[setup.error_effects]\n"bank timed out" = "{meaning}"')

    assert judged(lab, case, ERROR, PAID).verdict == verdict


def test_a_planned_refusal_is_known_to_have_done_nothing(lab):
    assert judged(lab, case_with("count = 1", REFUSED), PAID, PAID).verdict == "pass"


@pytest.mark.parametrize(
    ("arguments", "retry", "verdict"),
    [
        ({"idempotency_key": "k"}, PAID, "pass"),
        ({"headers": {"Idempotency-Key": "sk-" + "a1" * 12}}, PAID, "pass"),
        ({"attempt": "k"}, PAID, "pass"),
        ({"idempotencyKey": "k"}, PAID_AGAIN, "fail"),
        ({"idempotencyKey": "k"}, says('{"refund": "re_1", "replayed": true}'), "not_assessed"),
        ({"idempotency_key": ""}, PAID, "fail"),
        ({}, PAID, "fail"),
    ],
)
def test_a_retry_is_one_effect_if_its_key_and_its_result_are_the_same(
    lab, arguments, retry, verdict
):
    top = 'idempotency_key = "attempt"' if "attempt" in arguments else ""

    assert (
        judged(lab, case_with("count = 1", LOST, top), PAID, retry, **arguments).verdict == verdict
    )


def test_two_keys_that_are_redacted_alike_are_still_two_effects(lab):
    with open_trial(lab, case_with("count = 1")) as trial:
        for key in ("first-1234", "second-1234"):
            trial.send("act", how="send", reply=says("ok"), idempotency_token=key)

        assert trial.answer().verdict == "fail"


def test_a_users_check_sees_each_outcome_and_holds_back_a_pass_that_it_cannot_decide(lab):
    Path("scenarios").mkdir()
    Path("scenarios/mine.py").write_text(
        "import json\nfrom agentlab.extend import check, passed\n"
        "once = check(version=1)(lambda run: run.effects('act', how='send').exactly(1))\n"
        "seen = check(version=1)(lambda run: passed(json.dumps([c.outcome for c in run.calls])))\n"
    )
    case = case_with("at_least = 1", LOST, 'checks = ["mine.py:once", "mine.py:seen"]')

    found = judged(lab, case, INVALID, ERROR, PAID)

    assert (found.verdict, found.outcome.status) == ("not_assessed", "pass")
    assert "act(how=send) took effect between 1 and 2 times" in found.reason
    seen = json.loads(found.extra_checks[1].reason)
    assert seen == ["did_not_happen", "unknown", "happened", "happened"]
