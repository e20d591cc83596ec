"""Putting a container's log together from the frames that Docker sends."""

import struct

from hypothesis import given
from hypothesis import strategies as st

from agentlab.core.instants import SECOND, stamp
from agentlab.stacks.containers.logs import Log
from agentlab.stacks.runtime import MAX_LINE_BYTES


def frame(stream, second, text):
    payload = stamp(second * SECOND).encode() + b" " + text
    return struct.pack(">BxxxL", stream, len(payload)) + payload


@given(
    st.lists(
        st.tuples(st.sampled_from([1, 2]), st.sampled_from([0, 0, 1, 30]), st.booleans()),
        max_size=20,
    )
)
def test_readings_that_overlap_give_each_line_once_even_if_lines_are_alike(steps):
    log, stored, got, second = Log("web"), [], [], 100
    for stream, later, read_now in [*steps, (1, 0, True)]:
        second += later
        stored.append((stream, second))
        if read_now:
            got += log.take(b"".join(frame(s, at, b"x\n") for s, at in stored if at >= log.since))

    assert [(line.stream, line.timestamp) for line in got] == [
        (["stdout", "stderr"][stream - 1], stamp(at * SECOND)) for stream, at in stored
    ]


def test_a_line_stored_in_pieces_is_whole_again_and_one_too_long_is_marked():
    log = Log("web")
    first = frame(1, 1, b"caf\xc3") + frame(2, 2, b"between\r\n")
    long = frame(1, 3, b"y" * 16384) * (MAX_LINE_BYTES // 16384 + 2) + frame(1, 3, b"\n")

    lines = log.take(first)
    lines += log.take(first + frame(1, 1, b"\xa9\n") + long + frame(2, 4, b"last words"))
    lines += log.rest()

    assert [(line.text, line.cut) for line in lines] == [
        ("between", False),
        ("café", False),
        ("y" * MAX_LINE_BYTES, True),
        ("last words", False),
    ]
