import json
import math
from datetime import date

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from agentlab.core.canonical import MAX_DEPTH, canonical, compact, parse_json, parse_known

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


@given(values | st.floats(allow_nan=False, allow_infinity=False) | st.integers(10**18, 10**40))
def test_the_quick_parser_reads_what_the_strict_one_does(value):
    spelt = canonical(value)

    assert compact(parse_known(spelt)) == compact(parse_json(spelt))


numbers = st.floats(allow_nan=False, allow_infinity=False) | st.builds(
    lambda digits, power: digits * 10.0**power, st.integers(-999, 999), st.integers(-12, 22)
)
plain = st.recursive(
    st.none() | st.integers() | numbers | st.text(st.characters(max_codepoint=128), max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("aB_1~"), inner),
    max_leaves=3,
)


@settings(max_examples=1500)
@given(plain | values)
@example([0.00001, 0.0001, 1e15, 1e16, "\x7f"])
def test_the_quick_writer_spells_what_the_standard_one_does(value):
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
