import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentlab.core.instants import nanoseconds, stamp


@given(st.integers(-(10**19), 10**20))
def test_every_nanosecond_survives_being_spelt(moment):
    assert nanoseconds(stamp(moment)) == moment


def test_a_short_fraction_and_an_offset_are_understood():
    assert nanoseconds("1970-01-01T05:30:01.5+05:30") == 1_500_000_000


@pytest.mark.parametrize(
    "text",
    [
        "2026-01-02T03:04:05",
        "2026-02-30T03:04:05Z",
        "2026-01-02T03:04:05.1234567891Z",
        "2026-01-02T03:04:05Z\n",
        "2026-01-02T03:04:05+99:00",
    ],
)
def test_a_time_that_is_ambiguous_or_would_lose_a_digit_is_refused(text):
    with pytest.raises(ValueError):
        nanoseconds(text)
