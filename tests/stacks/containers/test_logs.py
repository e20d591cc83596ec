"""Putting a container's log together from the pieces that `docker logs` prints."""

from hypothesis import given
from hypothesis import strategies as st

from agentlab.core.instants import SECOND, stamp
from agentlab.stacks.containers.logs import Log
from agentlab.stacks.runtime import MAX_LINE_BYTES


def piece(second, text):
    return stamp(second * SECOND).encode() + b" agentlab.stack=agentlab-web-0f " + text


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
            new = [(s, piece(at, b"x\n")) for s, at in stored if at >= log.since]
            got += log.take(*(b"".join(text for s, text in new if s == each) for each in (1, 2)))

    # Lines of the two streams that have the very same time have no order between them.
    assert [line.timestamp for line in got] == [stamp(at * SECOND) for _, at in stored]
    assert sorted((line.stream, line.timestamp) for line in got) == sorted(
        (["stdout", "stderr"][stream - 1], stamp(at * SECOND)) for stream, at in stored
    )


def test_a_time_that_the_service_prints_is_kept_and_dockers_own_warning_is_not():
    printed = f"at {stamp(SECOND)} it began"

    lines = Log("web").take(b"", b"WARNING: no config\n" + piece(1, f"{printed}\n".encode()))

    assert [line.text for line in lines] == [printed]


def test_a_line_stored_in_pieces_is_whole_again_and_one_too_long_is_marked():
    log = Log("web")
    first, between = piece(1, b"caf\xc3"), piece(2, b"between\r\n")
    long = piece(3, b"y" * 16384) * (MAX_LINE_BYTES // 16384 + 2) + piece(3, b"\n")

    lines = log.take(first, between)
    lines += log.take(first + piece(1, b"\xa9\n") + long, between + piece(4, b"last words"))
    lines += log.rest()

    assert [(line.text, line.cut) for line in lines] == [
        ("between", False),
        ("café", False),
        ("y" * MAX_LINE_BYTES, True),
        ("last words", False),
    ]
