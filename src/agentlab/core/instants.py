"""RFC 3339 times, kept as text and compared as whole nanoseconds so that no digit is lost."""

import functools
import re
import time
from datetime import UTC, datetime, timedelta
from typing import Annotated

from pydantic import AfterValidator

SECOND = 1_000_000_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_RFC_3339 = re.compile(
    r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d{1,9}))?(Z|[+-]\d\d:\d\d)", re.ASCII
)


@functools.lru_cache(maxsize=8)  # A time is mostly validated, and then at once read.
def nanoseconds(instant: str) -> int:
    match = _RFC_3339.fullmatch(instant)
    if match is None:
        raise ValueError("not an RFC 3339 time")
    whole, fraction, zone = match.groups()
    return _whole_seconds(whole + zone) * SECOND + int((fraction or "").ljust(9, "0"))


@functools.lru_cache(maxsize=256)
def _whole_seconds(instant: str) -> int:
    """Parse a time without its fraction. It is cached, as nearby log lines share a second."""
    return (datetime.fromisoformat(instant) - _EPOCH) // timedelta(seconds=1)


def stamp(since_epoch: int) -> str:
    """Format nanoseconds since the epoch as a time in UTC, with all nine digits."""
    seconds, fraction = divmod(since_epoch, SECOND)
    whole = (_EPOCH + timedelta(seconds=seconds)).replace(tzinfo=None).isoformat()
    return f"{whole}.{fraction:09d}Z"


def now() -> str:
    return stamp(time.time_ns())


def from_datetime(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def _valid(instant: str) -> str:
    nanoseconds(instant)
    return instant


Instant = Annotated[str, AfterValidator(_valid)]
