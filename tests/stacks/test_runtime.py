"""Quoting the last lines of a program that failed."""

import pytest

from agentlab.stacks.runtime import after_printing


@pytest.mark.parametrize(
    ("output", "sentence"),
    [
        (" \n", "It failed."),
        ("a\nb\r\n\n  c\nd\nd\n", 'It failed, after printing "b | c | d".'),
        ("a " * 140 + "f0" * 24 + "\nb", f'It failed, after printing "{"a " * 140}[...] | b".'),
    ],
    ids=["silent", "last three that differ", "a secret is never cut in two"],
)
def test_the_last_lines_are_quoted_briefly(output, sentence):
    assert after_printing("It failed", output) == sentence
