import json
import math
import random
from datetime import date
from enum import Enum
from uuid import UUID

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from agentlab.core.canonical import MAX_DEPTH, canonical, compact, parse_json, sha256

texts = st.text(st.sampled_from('a"\\\0\n\u2028\uffff😀\ud83d\ude00'), max_size=3)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=8,
)


@given(values)
@example({"\ud83d\ude00": 1, "\uffff": 2})
@example({"\ud83d\ude00": 1, "😀": 2})
@example({2: "a", 10: "b"})
def test_what_is_read_back_is_spelt_the_same(value):
    spelt = canonical(value)

    assert spelt.isascii()
    assert canonical(parse_json(json.dumps(parse_json(spelt), indent=2))) == spelt


def random_value(rng, depth=3):
    """Build a value with `random()` alone, whose sequence is the same in every Python version."""

    def pick(choices):
        return choices[int(rng.random() * len(choices))]

    def text():
        letters = pick(["aB_1~ .0e+-:", 'a1"\\\0\n\x7fé\u2028\uffff😀\ud83d\ude00'])
        return "".join(pick(letters) for _ in range(pick(range(5))))

    def several():
        return [random_value(rng, depth - 1) for _ in range(pick(range(4)))]

    scalars = [
        text,
        lambda: pick([None, True, False, -0.0, 2**63, 2**64, -(2**70)]),
        lambda: pick(range(-999, 999)),
        lambda: float(f"{pick(range(-999, 999))}e{pick(range(-12, 23))}"),
        rng.random,
    ]
    containers = [
        several,
        lambda: {text(): item for item in several()},
        lambda: {pick(range(-3, 20)): item for item in several()},
    ]
    return pick(scalars + containers * depth)()


@pytest.mark.parametrize(
    ("serialise", "digest"),
    [
        (canonical, "41330cd6bdd10c2de4c7c7d7a8b8fd1b1ba0c7935084afb063e9ec1c41120a1b"),
        (compact, "a8d96cea54e324f1d8b9737191b3341e1d19be8c0f441bdf2528348e8e673540"),
    ],
    ids=["canonical", "compact"],
)
def test_seeded_values_give_the_bytes_that_stored_seals_were_made_with(serialise, digest):
    """The digests come from the code of commit 3f57453, and must never change."""
    rng = random.Random(15)

    assert sha256(b"\n".join(serialise(random_value(rng)) for _ in range(5000))) == digest


def test_a_uuid_and_an_enum_are_written_as_their_values():
    value = [UUID(int=1), Enum("Letter", {"A": "a"}).A]

    assert canonical(value) == b'["00000000-0000-0000-0000-000000000001","a"]'


numbers = st.floats(allow_nan=False, allow_infinity=False) | st.builds(
    lambda digits, power: digits * 10.0**power, st.integers(-999, 999), st.integers(-12, 22)
)
plain = st.recursive(
    st.none() | st.integers() | numbers | st.text(st.characters(max_codepoint=128), max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("aB_1~"), inner),
    max_leaves=3,
)


@given(plain | values)
@example([0.00001, 0.0001, 1e15, 1e16, "\x7f"])
def test_canonical_json_is_standard_json_with_sorted_keys_and_whole_numbers_as_integers(value):
    spelt = json.dumps(value, separators=(",", ":"))
    plainest = json.loads(spelt, parse_float=lambda n: int(f) if (f := float(n)) % 1 == 0 else f)

    assert compact(value) == spelt.encode()
    assert canonical(value) == json.dumps(plainest, separators=(",", ":"), sort_keys=True).encode()


@pytest.mark.parametrize("spell", [canonical, compact])
@pytest.mark.parametrize("odd", [math.nan, math.inf, date(2026, 1, 2), b"bytes"])
def test_what_json_cannot_hold_is_refused_and_never_written_as_something_else(spell, odd):
    with pytest.raises((ValueError, TypeError)):
        spell({"a": None, "b": [odd]})


def test_the_spelling_that_seals_depend_on():
    value = {"b": [1.0, 0.25, -0.0, 1e21, 1e-7, True, None], "a": "é\0\ud800 1.0"}

    assert canonical(value) == (
        rb'{"a":"\u00e9\u0000\ud800 1.0","b":[1,0.25,0,1000000000000000000000,1e-07,true,null]}'
    )


@pytest.mark.parametrize(
    "text",
    [
        '{"a": 1, "a": 2}',
        "NaN",
        "-Infinity",
        "1e999",
        pytest.param("9" * 5000, id="long number"),
        pytest.param("[" * (MAX_DEPTH + 1) + "]" * (MAX_DEPTH + 1), id="deep"),
        pytest.param("[" * 200_000, id="deeper than the stack"),
        b'"\xff"',
    ],
)
def test_json_that_could_not_be_kept_whole_is_refused(text):
    with pytest.raises(ValueError):
        parse_json(text)
