"""Turning a service's bytes into lines."""

import os

from agentlab.process.pipes import PipeReader
from agentlab.stacks.runtime import MAX_LINE_BYTES, LineSplitter


def lines_from(content):
    lines = []
    output = PipeReader()
    with os.fdopen(output.pipe(LineSplitter("web", "stdout", lines.append).add), "wb") as pipe:
        pipe.write(content)
    output.drain()
    output.close()
    return [(line.text, line.cut) for line in lines]


def test_blank_repeated_undecodable_and_unfinished_lines_are_all_kept():
    lines = lines_from(b"a\r\na\n\n\xff\x00\nlast")

    assert [text for text, _ in lines] == ["a", "a", "", "\ufffd\x00", "last"]


def test_a_line_past_the_limit_is_cut_and_says_so():
    limit = b"x" * MAX_LINE_BYTES

    lines = lines_from(limit + b"\n" + limit * 3 + b"\nnext\n")

    assert [(len(text), cut) for text, cut in lines] == [
        (MAX_LINE_BYTES, False),
        (MAX_LINE_BYTES, True),
        (4, False),
    ]
