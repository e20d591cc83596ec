"""What the redactor hides, what it leaves, and what it counts."""

import hashlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentlab.core.events import Observed
from agentlab.core.redaction import CUES, Redactor

SECRET = 'k9/Zq"7w+Xv'
FRAGMENTS = [SECRET, SECRET[:5], "Bearer ", "://", "u:", "@", " ", "abc", "[REDACTED]", "\ud800"]
texts = st.lists(st.sampled_from(FRAGMENTS), max_size=12).map("".join)


@pytest.mark.parametrize(
    ("text", "redacted", "kind"),
    [
        (f"key={SECRET}!", "key=[REDACTED]!", "secret"),
        ("?key=k9%2FZq%227w%2BXv", "?key=[REDACTED]", "secret"),
        ('"k9/Zq\\"7w+Xv"', '"[REDACTED]"', "secret"),
        (hashlib.sha256(SECRET.encode()).hexdigest(), "[REDACTED]", "secretHash"),
        (
            "authorization: bearer a.b-c==, next",
            "authorization: bearer [REDACTED], next",
            "bearerToken",
        ),
        ("Bearer token-123", "Bearer [REDACTED]", "bearerToken"),
        (f"Bearer {SECRET}", "Bearer [REDACTED]", "secret"),
        ("postgresql://me:p@ss@db/x", "postgresql://me:[REDACTED]@db/x", "urlPassword"),
        ("redis://:pw@cache", "redis://:[REDACTED]@cache", "urlPassword"),
    ],
)
def test_a_secret_is_replaced_and_counted_once(text, redacted, kind):
    redactor = Redactor([SECRET])

    assert redactor.text(redactor.text(text)) == redacted
    assert redactor.counts == {kind: 1}


@pytest.mark.parametrize(
    "text",
    ["the bearer token is missing", 'Bearer realm="x"', "http://host:80/a@b", "ssh://git@host"],
)
def test_ordinary_text_is_left_alone(text):
    assert Redactor([SECRET, ""]).text(text) == text


def test_overlapping_secrets_leave_no_part_of_either():
    assert Redactor(["abcdef", "defghi"]).text("<abcdefghi>") == "<[REDACTED]>"


def test_no_beginning_of_a_secret_survives_a_cut():
    for length in range(1, len(SECRET)):
        assert Redactor([SECRET]).text(f"key: {SECRET[:length]}", cut=True) == "key: [REDACTED]"
    assert Redactor().text("db://me:hunt", cut=True) == "db://me:[REDACTED]"


def test_nested_values_and_keys_are_redacted_without_losing_an_entry():
    value = {"one-key": [1, None, {"a": "two-key"}], "two-key": True}

    assert Redactor(["one-key", "two-key"]).json(value) == {
        "[REDACTED]": [1, None, {"a": "[REDACTED]"}],
        "[REDACTED] (2)": True,
    }


def test_a_field_named_as_a_secret_is_hidden_whatever_it_holds():
    value = {"db": {"password": "hunter2", "apiKey": "plain"}, "maxTokens": "9", "token": None}

    assert Redactor().json(value) == value | {"db": dict.fromkeys(value["db"], "[REDACTED]")}
    assert Redactor(patterns=False).json(value) == value


@settings(derandomize=True, max_examples=500, deadline=None)
@given(texts, st.booleans())
def test_no_surrounding_text_lets_a_secret_through(text, cut):
    assert SECRET not in Redactor([SECRET]).text(text, cut=cut)


@pytest.mark.parametrize("name", ["X-Api-Key", "Authorization", "DB_PASSWORD"])
def test_a_secret_in_a_pair_of_name_and_value_goes_and_other_values_stay(name):
    pairs = [{"name": name, "value": "hdrVal123456789"}, {"name": "Accept", "value": "text/csv"}]

    for spelling in (pairs, json.dumps(pairs), json.dumps(json.dumps(pairs, indent=None))):
        saved = str(Redactor().json(spelling))
        assert "hdrVal" not in saved and "text/csv" in saved


def test_the_shells_working_directory_is_not_taken_for_a_password():
    assert Redactor().json([{"PWD": "/app"}, {"PWD": "hunter2"}]) == [
        {"PWD": "/app"},
        {"PWD": "[REDACTED]"},
    ]


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(
    st.dictionaries(
        st.sampled_from(["a", "name", "value", "PWD", "Cookie", "x_KEY", "sessionId"]),
        st.lists(
            st.sampled_from([*CUES, "é\n7", "=", '"', " ", "://u:p", "abcdefgh12345678"]),
            max_size=5,
        ).map("".join),
    )
)
def test_an_events_json_is_redacted_exactly_as_each_of_its_strings_would_be(facts):
    assert Redactor(["é\n7"]).model(Observed(facts=facts)).facts == Redactor(["é\n7"]).json(facts)
