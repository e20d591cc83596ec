import json
import random

import pytest

from agentlab.core.canonical import parse_json
from agentlab.core.json_stream import JsonStream

LEAVES = [None, True, -1.5e-7, 2**70, "", 'a"\\\n\ud800😀', "x" * 900, [], {}]


def made_up(chance, depth=0):
    if depth == 3 or chance.random() < 0.3:
        return chance.choice(LEAVES)
    items = [made_up(chance, depth + 1) for _ in range(chance.randrange(5))]
    return items if chance.random() < 0.5 else {f"k{n}": each for n, each in enumerate(items)}


def streamed(text, size, **limits):
    chunks = (text[at : at + size] for at in range(0, len(text), size))
    stream = JsonStream(chunks, **{"max_depth": 100, "longest_value": 1 << 20, **limits})
    try:
        found = {
            key: list(stream.items()) if stream.peek() == "[" else stream.value()
            for key in stream.keys()  # noqa: SIM118
        }
        stream.end()
    except ValueError as error:
        return f"{error} at {stream.place}"
    return found


@pytest.mark.parametrize("seed", range(5))
def test_it_agrees_with_reading_the_whole_however_the_text_is_cut_or_spoilt(seed):
    chance = random.Random(seed)
    for _ in range(200):
        document = {f"k{n}": made_up(chance) for n in range(chance.randrange(4))}
        text = json.dumps(document, indent=chance.choice([None, 1]))
        if chance.random() < 0.6:
            at = chance.randrange(1, len(text))
            text = text[:at] + chance.choice(["", ",", '"', "}", "0", "NaN"]) + text[at + 1 :]
        found = streamed(text, chance.choice([1, 7, 500]))
        try:
            assert found == parse_json(text)
        except ValueError:
            assert found == streamed(text, len(text))
            assert isinstance(found, str)


def test_an_error_has_its_line_and_column_in_the_whole_text():
    text = '{"runs": [\n' + '"abcdefgh",\n' * 300 + '  {"a": tru}]}'

    assert streamed(text, 16) == "Expecting value at line 302, column 9"


def test_a_value_past_the_limit_is_refused_before_its_end():
    assert "longer than the limit" in streamed('{"a": "' + "x" * 9000, 100, longest_value=1000)
