"""Cutting text into stretches never changes it."""

from hypothesis import given
from hypothesis import strategies as st

from agentlab.core.results import Claim
from agentlab.web.run.view import mentions, stretches

VERDICTS = ("supported", "uncertain", "unsupported")
TEXT = st.text("ab`- .\x00\n", max_size=20)


def claim(quote, verdict):
    return Claim(field="diagnosis", quote=quote, verdict=verdict, evidence_ids=[], explanation="")


def test_where_quotes_overlap_the_graver_verdict_shows_in_either_order():
    claims = [claim("one two three", "supported"), claim("two", "unsupported")]
    expected = [("one ", "supported"), ("two", "unsupported"), (" three", "supported"), (".", None)]

    assert stretches("one two three.", claims) == expected
    assert stretches("one two three.", claims[::-1]) == expected


def test_a_quote_that_is_blank_or_absent_marks_nothing():
    assert stretches("one", [claim("", "uncertain"), claim("two", "supported")]) == [("one", None)]


@given(TEXT, st.lists(st.builds(claim, TEXT, st.sampled_from(VERDICTS))))
def test_the_stretches_add_up_to_the_text(text, claims):
    assert "".join(piece for piece, _ in stretches(text, claims)) == text


def test_a_sentence_names_whole_ids_and_code():
    pieces = mentions("See http-1, not http-10. Set `KEY` or `.", {"http-1"})

    assert [each for each in pieces if each[1]] == [("http-1", "record"), ("`KEY`", "code")]


@given(TEXT, st.sets(TEXT))
def test_the_mentions_add_up_to_the_sentence_and_each_record_is_a_known_one(sentence, ids):
    pieces = mentions(sentence, ids)

    assert "".join(piece for piece, _ in pieces) == sentence
    assert {piece for piece, named in pieces if named == "record"} <= ids
