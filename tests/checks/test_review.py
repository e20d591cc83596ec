import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentlab.checks.review import read_review
from agentlab.core.errors import HarnessFault
from tests.support.workbench import review_of

ANSWER = {"diagnosis": "The feed failed, ```then``` recovered.", "uncertainty": "Why is unknown."}
GOOD = review_of(ANSWER, quote="```then``` recovered", evidenceIds=["http-0001"])


def read(reply, answer=ANSWER):
    return read_review(
        reply if isinstance(reply, str) else json.dumps(reply), answer, {"http-0001"}
    )


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "wrapping",
    [
        "\n {} \n",
        "```json\n{}\n```",
        "```\n{}\n```\n",
        "```JSON\r\n{}\r\n```\r\n",
        "```json {}```",
        "```json\n{}```",
        "Here is my review:\n\n```json\n{}\n```\nI hope it helps.",
    ],
)
def test_a_review_is_read_bare_or_from_its_code_fence(wrapping, indent):
    assert read(wrapping.format(json.dumps(GOOD, indent=indent))).model_dump() == GOOD


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ("", "not one whole JSON document"),
        ("It looks right to me.", "not one whole JSON document"),
        (json.dumps(GOOD)[:-20], "not one whole JSON document"),
        (f"```\n{json.dumps(GOOD)}\n```\n" * 2, "not one whole JSON document"),
        ("[" * 100_000, "not one whole JSON document"),
        ([GOOD], "wrong shape"),
        ({"claims": GOOD["claims"]}, "`summary` is missing"),
        (GOOD | {"claims": []}, "assesses no claim"),
        (GOOD | {"claims": GOOD["claims"][:1]}, "does not assess the answer's uncertainty"),
        (GOOD | {"claims": GOOD["claims"][1:]}, "does not assess the answer's diagnosis"),
        (review_of(ANSWER, verdict="true"), "claims.0.verdict"),
        (review_of(ANSWER, field="outcome"), "claims.0.field"),
        (review_of(ANSWER, field="\ud800"), "claims.0.field"),
        (review_of(ANSWER, quote="the feed failed"), "does not quote the answer's diagnosis"),
        (review_of(ANSWER, quote="Why is unknown."), "does not quote the answer's diagnosis"),
        (review_of(ANSWER, quote=""), "does not quote"),
        (review_of(ANSWER, quote=" "), "does not quote"),
        (review_of(ANSWER, evidenceIds=["http-0001", "http-0002"]), "cites http-0002"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_an_unusable_reply_is_refused_with_its_reason(reply, reason):
    with pytest.raises(HarnessFault) as refused:
        read(reply)

    assert refused.value.code == "invalid_review"
    assert reason in refused.value.message


def test_a_blank_field_need_not_be_assessed():
    only_diagnosis = GOOD | {"claims": GOOD["claims"][:1]}

    assert len(read(only_diagnosis, ANSWER | {"uncertainty": " "}).claims) == 1


def test_keys_that_were_not_asked_for_are_dropped():
    assert read(GOOD | {"confidence": 0.9}).model_dump() == GOOD


@given(st.text(st.sampled_from("ab`\n\0\ud800 "), min_size=1).filter(str.strip), st.data())
def test_a_quote_is_accepted_exactly_when_its_field_holds_it(diagnosis, data):
    answer = ANSWER | {"diagnosis": diagnosis}
    quote = data.draw(st.text(st.sampled_from(diagnosis), min_size=1, max_size=3))

    if quote.strip() and quote in diagnosis:
        assert read(review_of(answer, quote=quote), answer).claims[0].quote == quote
    else:
        with pytest.raises(HarnessFault, match="does not quote"):
            read(review_of(answer, quote=quote), answer)
