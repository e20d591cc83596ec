import json
import random

import pytest

from agentlab.core.errors import HarnessFault
from agentlab.core.events import ModelReplied, RequestedCall
from agentlab.repairs.proposer import read_suggestions

CODE = 'send({"content": "```"}, [{"code": 1}])\n'
IDEA = {"rationale": "Why.", "content": CODE}
ASKED = json.dumps({"candidates": [IDEA]}, indent=1)


def read(text, *arguments, finish="stop"):
    calls = [RequestedCall(id="1", name="propose", arguments=each) for each in arguments]
    reply = ModelReplied(
        call=1, model=None, text=text, tool_calls=calls, finish_reason=finish, usage=None
    )
    return [(idea.rationale, idea.content) for idea in read_suggestions(reply)]


@pytest.mark.parametrize(
    "text",
    [
        ASKED,
        f"```json\n{ASKED}\n```",
        f'It lacks {{"expectedRevision": 1}} and {{"so on}}. {ASKED} Good luck!',
        f"The fault:\n```python\nsend()\n```\nThe mend:\n```json\n{ASKED}\n```",
        f'<think>{{"candidates": [{{"content": "A draft."}}]}}</think>{ASKED}',
        json.dumps([IDEA]),
        json.dumps(IDEA),
        json.dumps({"candidates": json.dumps([IDEA])}),
        json.dumps({"candidates": [{"explanation": "Why.", "code": CODE}]}),
        f"Why.\n```python\n{CODE}```\nGood luck!",
        f"````\n{CODE}````\nWhy.",
    ],
)
def test_a_candidate_is_found_however_it_is_wrapped(text):
    assert read(text) == [("Why.", CODE)]


def test_tool_calls_give_their_candidates_in_order():
    other = json.dumps({"rationale": "Or.", "content": "B"})

    assert read("Here.", ASKED, other) == [("Why.", CODE), ("Or.", "B")]


@pytest.mark.parametrize("text", ["[]", 'Nothing would help. {"candidates": []}'])
def test_an_empty_list_is_no_fault(text):
    assert read(text) == []


def test_broken_json_in_a_fence_is_not_taken_for_a_file():
    with pytest.raises(HarnessFault, match="holds no candidates"):
        read('Here.\n```json\n[{"rationale": "Why.", "content": "A"B"}]\n```')


def test_no_part_of_a_reply_that_was_cut_off_is_taken():
    whole = json.dumps({"candidates": [IDEA, IDEA]})

    for end in range(len(whole)):
        with pytest.raises(HarnessFault, match="cut off"):
            read(f"```json\n{whole[:end]}", finish="length")


def test_any_reply_gives_candidates_or_one_clear_error():
    chance = random.Random(6)
    pieces = [*'{}[]":,\n1', '"candidates":', '"content":', "```\n", "null", ASKED, "[" * 2_000]

    outcomes = set()
    for _ in range(500):
        try:
            outcomes.add(bool(read("".join(chance.choices(pieces, k=8)))))
        except HarnessFault as error:
            outcomes.add(error.code)

    assert outcomes == {True, "invalid_proposal"}
