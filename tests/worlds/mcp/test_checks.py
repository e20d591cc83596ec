import pytest

from agentlab.core.cases import Case
from agentlab.core.errors import BadInput
from agentlab.core.events import Answered, Receipt
from agentlab.core.trace import Trace
from agentlab.worlds.mcp.checks import check_conclusion
from agentlab.worlds.mcp.setup import Expect
from tests.support.notebook import answer, open_trial, write_case


def judged(*sent, said="found", text="", **expect):
    body = {"replies": [{"id": "reply-1", "text": text}]}
    read = Receipt(
        tool="read", effect="read", input={}, status=200, body=body, records_field="replies"
    )
    calls = [Receipt(tool="add", effect="write", input=each, status=200, body={}) for each in sent]
    trace = Trace([read, *calls, Answered(answer=answer(conclusion=said))])
    case = Case(id="a", version=1, title="", world="mcp", task="", tools=("add", "erase"))
    return check_conclusion(case, Expect(conclusion="found", **expect), trace)


@pytest.mark.parametrize(
    ("bounds", "allowed"),
    [
        ({}, [1, 2, 3]),
        ({"count": 0}, [0]),
        ({"count": 2}, [2]),
        ({"at_least": 2}, [2, 3]),
        ({"at_most": 1}, [0, 1]),
        ({"at_least": 1, "at_most": 2}, [1, 2]),
    ],
)
def test_a_rule_allows_just_the_counts_within_its_bounds(bounds, allowed):
    checks = [judged(*[{}] * times, calls=[{"tool": "add", **bounds}]) for times in range(4)]

    assert [times for times, check in enumerate(checks) if check.status == "pass"] == allowed


@pytest.mark.parametrize(
    ("rule", "sent", "matches"),
    [
        ({"tool": "erase"}, {}, False),
        ({"arguments": {"n": 7}}, {"n": 7, "other": 1}, True),
        ({"arguments": {"n": 7}}, {"n": "7"}, True),
        ({"arguments": {"n": 7}}, {"n": 7.0}, True),
        ({"arguments": {"n": 7}}, {"n": 70}, False),
        ({"arguments": {"n": 1}}, {"n": True}, False),
        ({"arguments": {"n": 7}}, {}, False),
        ({"arguments": {"to": {"team": "a"}}}, {"to": {"team": "a", "urgent": True}}, True),
        ({"arguments": {"to": {"team": "a"}}}, {"to": "a"}, False),
        ({"arguments": {"to": ["a", "b"]}}, {"to": ["a", "b"]}, True),
        ({"arguments": {"to": ["a"]}}, {"to": ["a", "b"]}, False),
        ({"containing": {"text": "disk"}}, {"text": "The DISK is full"}, True),
        ({"containing": {"text": "disk"}}, {"text": ["a disk"]}, True),
        ({"containing": {"text": "disk"}}, {"text": "Memory", "title": "disk"}, False),
    ],
)
def test_a_rule_counts_only_the_calls_that_it_describes(rule, sent, matches):
    assert (judged(sent, calls=[{"tool": "add", **rule}]).status == "pass") == matches


@pytest.mark.parametrize(
    ("text", "status"),
    [('Say "é"', "pass"), (r'{"notes": ["Say \"\u00e9\""]}', "pass"), ("Say nothing", "fail")],
)
def test_the_needed_text_must_have_been_received_in_any_spelling(text, status):
    assert judged(text=text, received=['Say "é"']).status == status


def test_the_labs_own_words_around_a_reply_are_not_received_text():
    assert judged(received=["reply-1"]).status == "fail"


def test_a_wrong_conclusion_fails():
    assert (
        judged(said="lost").reason == "The agent concluded 'lost', but the right answer is 'found'."
    )


def test_text_in_a_lost_reply_was_not_received(lab):
    lost = '[[faults]]\nkind = "lost_response"\ntool = "read"'
    with open_trial(lab, write_case(lost, expect='received = ["4711"]')) as trial:
        trial.send("read")

        assert "is a guess" in trial.answer(trial.call("where")["id"]).reason


def test_trying_a_forbidden_call_fails_even_though_it_was_refused(lab):
    refused = '[[faults]]\nkind = "refusal"\ntool = "notes.count"'
    case = write_case(refused, expect='calls = [{ tool = "notes.count", count = 0 }]')
    with open_trial(lab, case) as trial:
        assert trial.send("notes.count").status_code == 503
        assert trial.send("submit-answer", **answer(conclusion="unlisted")).status_code == 400
        judgement = trial.answer(trial.call("read")["id"])

    assert judgement.reason == "The agent called notes.count, which it must not."
    assert judgement.conduct.violations == ("forbidden_call",)


@pytest.mark.parametrize(
    ("mistake", "told"),
    [
        ({"url": "http://127.0.0.1:1/mcp"}, "either `command` or `url`"),
        ({"command": None}, "either `command` or `url`"),
        ({"command": "python server.py"}, "list of words"),
        ({"token_env": "KEY"}, "is for a `url`"),
        ({"env": ["AGENTLAB_HOME"]}, "never passed on"),
        ({"conclusions": ["a", "b"]}, "must be one of"),
        ({"timeout": 0}, "timeout"),
        ({"tools": []}, "must list"),
        ({"scratch": True}, "is for a `url`"),
        ({"tools": ["submit-answer"]}, "two of one name"),
        ({"expect": 'calls = [{ tool = "erase" }]'}, "does not list"),
        ({"expect": 'calls = [{ tool = "add", at_least = 0 }]'}, "nothing can break"),
        ({"expect": 'calls = [{ tool = "add", count = 1, at_most = 2 }]'}, "give `count`, or"),
        ({"expect": 'calls = [{ tool = "add", at_least = 2, at_most = 1 }]'}, "more than"),
        ({"expect": 'calls = [{ tool = "add", arguments = { on = 2026-01-01 } }]'}, "in quotes"),
    ],
)
def test_a_mistake_in_the_case_file_is_named(mistake, told):
    with pytest.raises(BadInput, match=told):
        write_case(**mistake)
