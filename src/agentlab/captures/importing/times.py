"""Read a file's times as UTC with every digit, and warn of what had to be assumed."""

import calendar
import re
from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from functools import cache, cached_property
from typing import get_args
from zoneinfo import ZoneInfo, available_timezones

from agentlab.captures.importing.entries import DateOrder, Options, Unreadable
from agentlab.core.errors import BadInput
from agentlab.core.instants import SECOND, stamp

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")

_ZONES_BY_HOURS = {
    0: "Z UTC GMT WET",
    1: "CET BST WEST WAT MET MEZ",
    2: "CEST EET SAST MEST MESZ",
    3: "EEST MSK EAT IDT",
    5: "PKT",
    7: "WIB",
    8: "HKT SGT AWST",
    9: "JST KST",
    9.5: "ACST",
    10: "AEST",
    10.5: "ACDT",
    11: "AEDT",
    12: "NZST",
    13: "NZDT",
    -3: "ADT BRT",
    -4: "EDT",
    -5: "EST CDT",
    -6: "MDT",
    -7: "MST PDT",
    -8: "PST AKDT",
    -9: "AKST",
    -10: "HST",
}
ZONE_HOURS = {name: hours for hours, names in _ZONES_BY_HOURS.items() for name in names.split()}
SHARED_ZONE_NAMES = ("CST", "IST", "AST")

_ZONES = [*ZONE_HOURS, *SHARED_ZONE_NAMES, "z"]
# Looking at the last letter first spares trying every name on each line's INFO.
_NAMES = rf"(?=\w{{0,3}}[{''.join(sorted({name[-1] for name in _ZONES}))}]\b)(?:{'|'.join(_ZONES)})"
_SIGN = r"[+\u2212-]"
_OFFSET_PATTERN = (
    # Whatever number touches the zone's name is an offset, even one that cannot be.
    rf"\(?(?i:UTC|GMT){_SIGN}\d+(?:[:.]\d+)?\)?"
    # After a space, a short number may instead begin the message.
    rf"|(?i:UTC|GMT) {_SIGN}(?:\d\d?:\d\d|[01]\d(?:\d\d)?|\d(?=$|[])|,]| +\[| +[A-Z]{{4}}))"
    rf"(?![\w.])"
    rf"|(?:{_SIGN}(?:(?:0\d|1[0-4])(?::?[0-5]\d)?|\d:[0-5]\d)|(?<=\d)\+\d)(?![\w.])"
)
_REGION = (
    r"(?:Africa|America|Asia|Atlantic|Australia|Canada|Etc|Europe|Indian|Pacific|US)"
    r"(?:/[A-Z][\w+-]{1,30}){1,2}"
)
_ZONE = (
    rf"(?: ?(?P<offset>{_OFFSET_PATTERN})(?: [A-Z]{{3,4}}T\b| UTC)?"
    rf"| ?(?:\[(?={_REGION}\]))?(?P<region>{_REGION})"
    rf"| ?(?P<zone>{_NAMES})\b)?"
)
_BARE_CLOCK = (
    r"(?P<hour>\d\d?)[:.](?P<minute>\d\d)"
    r"(?:[:.](?P<second>[0-5]\d|60)(?:(?:[.,]|:(?=\d{3}\b))(?P<fraction>\d+))?|(?!:\d))"
    r"(?!\d)(?P<exact>)(?:[ \u202f]?(?P<half>[AaPp][Mm])\b)?"
)
_CLOCK = _BARE_CLOCK + _ZONE
_WEEKDAY = r"(?:(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? )?"
_MONTH = rf"(?P<month>(?i:{'|'.join(MONTHS)}))[a-zA-Z]{{0,6}}\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_THEN = r"(?:T|,? (?:[@-] |at | )?|[:_,\t-])"
_NUMBERS = r"(?P<a>\d\d?)[-/.](?P<b>\d\d?)[-/.](?P<c>\d{4}|\d\d)"

TIME_FORMATS = tuple(
    re.compile(spelling, re.ASCII)
    for spelling in (
        rf"(?P<year>\d{{4}})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?){_THEN}{_CLOCK}",
        rf"{_WEEKDAY}{_DAY}[-/ ]{_MONTH}[-/ ](?P<year>\d{{4}}|\d\d){_THEN}{_CLOCK}",
        rf"{_WEEKDAY}{_MONTH} +{_DAY},? (?P<year>\d{{4}}){_THEN}{_CLOCK}",
        rf"{_WEEKDAY}{_MONTH} +{_DAY} {_BARE_CLOCK} (?P<year>(?:19|20)\d\d)\b{_ZONE}",
        rf"{_WEEKDAY}{_MONTH} +{_DAY} {_CLOCK}(?: (?P<year>(?:19|20)\d\d)\b)?",
        rf"{_NUMBERS}{_THEN}{_CLOCK}",
        rf"(?P<year>\d{{4}})[-/ ]{_MONTH}[-/ ]{_DAY}{_THEN}{_CLOCK}",
        rf"[IWEF](?P<year>\d{{4}})?(?P<month>\d\d)(?P<day>\d\d) {_CLOCK}",
        r"(?P<year>20\d\d)(?P<month>\d\d)(?P<day>\d\d)[T _-]?(?P<hour>\d\d):?(?P<minute>\d\d):?"
        rf"(?P<second>[0-5]\d)(?:(?:[.,]|:(?=\d{{3}}\b))(?P<fraction>\d+))?(?!\d)"
        rf"(?P<exact>){_ZONE}",
        # Hadoop's and Android's, which only what follows them tells from other numbers.
        r"(?P<run>(?P<year>\d\d)(?P<month>[01]\d)(?P<day>[0-3]\d)) (?P<hour>\d\d):?(?P<minute>\d\d)"
        rf":?(?P<second>[0-5]\d)(?P<fraction>)(?P<exact>){_ZONE}"
        rf"(?= +(?:\d+ )?(?:[A-Z]{{4,5}} |\[))",
        rf"(?P<year>)(?P<month>\d\d)-(?P<day>\d\d) {_CLOCK}(?= +(?:\d+ +\d+ [VDIWEF] |[VDIWEF]/))",
    )
)
EPOCH = re.compile(r"(1\d{9})(?:\.(\d+)|((?:\d{3}){0,3})(?:\.\d+)?)(?![\w.-])", re.ASCII)
NUMBERED_DATE = re.compile(rf"(?<![\d./-]){_NUMBERS}(?={_THEN}\d\d?[:.]\d\d)", re.ASCII)


_OFFSET = re.compile(
    r"\(?(?:UTC|GMT)? ?([+\u2212-])(1[0-4]|0?\d)(?::?([0-5]\d)|(\.(?:0|5|75)))?\)?", re.IGNORECASE
)


def find_zone(name: str) -> tzinfo | None:
    """Return the time zone that an offset, a region or an abbreviation names, or None."""
    if offset := _OFFSET.fullmatch(name):
        hours = int(offset[2]) + float(offset[4] or 0)
        ahead = timedelta(hours=hours, minutes=int(offset[3] or 0))
        return timezone(ahead if offset[1] == "+" else -ahead)
    # CET and its like are also regions, whose summer time a user means too.
    if region := _regions().get(name.lower()):
        return ZoneInfo(region)
    if name.upper() in ZONE_HOURS:
        return timezone(timedelta(hours=ZONE_HOURS[name.upper()]))
    return None


@cache
def _regions() -> dict[str, str]:
    return {each.lower(): each for each in available_timezones()}


def zone_named(name: str) -> tzinfo:
    if zone := find_zone(name):
        return zone
    raise BadInput(
        "invalid_input",
        f"{name[:60]!r} is not a time zone.",
        "Give one such as Europe/Berlin, UTC or +02:00.",
    )


class Years:
    """Supplies the year of dates that have none, and advances it when January follows December."""

    def __init__(self, first: int | None) -> None:
        self._year, self._month = first, 0

    def of(self, month: int, day: int) -> int:
        if self._year is None:
            latest = date.today() + timedelta(days=1)
            self._year = latest.year - ((month, day) > (latest.month, latest.day))
            while (month, day) == (2, 29) and not calendar.isleap(self._year):
                self._year -= 1
        elif self._month - month > 6:
            self._year += 1
        elif (self._month, month) == (1, 12):
            self._year -= 1
        self._month = month
        return self._year


class TimeParser:
    """Parses one file's times. `look_around` gives text that may settle the order of a date."""

    def __init__(
        self,
        options: Options,
        zone: tzinfo | None,
        years: Years,
        look_around: Callable[[], Iterable[str]],
        warn: Callable[[str], None],
    ) -> None:
        self._options, self._zone, self._years = options, zone, years
        self._look_around, self.warn = look_around, warn
        self._order = options.date_order
        self._last: tuple[object, str] = (None, "")
        self._previous: datetime | None = None
        self._told_year = False

    @cached_property
    def silent(self) -> "TimeParser":
        """A parser that never warns, for finding the end of a time whose value is not used."""
        return TimeParser(Options(date_order="dmy"), UTC, Years(2000), tuple, lambda _: None)

    def use_zone(self, zone: tzinfo) -> None:
        """Set the zone of times that name none, where the file itself says it."""
        self._zone = zone

    def value(self, value: object) -> str | None:
        """Parse the time in a field, given as text or as a number since the epoch."""
        found = self.at(str(value).strip()) if value else None
        return found and found[0]

    def at(self, text: str, start: int = 0) -> tuple[str, int] | None:
        """Parse the time that begins at `start`, and return it with its end."""
        for spelling in TIME_FORMATS:
            if match := spelling.match(text, start):
                break
        else:
            if not (match := EPOCH.match(text, start)):
                return None
            whole = stamp(int(match[1]) * SECOND)[:19]
            return _with_fraction(whole, match[2] or match[3]), match.end()
        # Neighbouring lines mostly share their minute, and working one out is slow.
        key = text[start : match.end("minute")], text[match.end("exact") : (end := match.end())]
        if key != self._last[0]:
            try:
                self._last = key, self._minute(match.groupdict())
            except (ValueError, OverflowError):
                self.warn("Some dates do not exist as written, and their lines have no time.")
                return None
        second, fraction = match.group("second", "fraction")
        second = "59" if second == "60" else second or "00"
        return _with_fraction(self._last[1] + second, fraction), end

    def _minute(self, parts: dict[str, str]) -> str:
        hour = int(parts["hour"])
        if half := parts.get("half"):
            hour = hour % 12 + 12 * (half.lower() == "pm")
        local = datetime(*self._date(parts), hour, int(parts["minute"]), tzinfo=self._tz(parts))
        moment = local.astimezone(UTC)
        # When clocks go back an hour comes twice, and only the order of lines tells which is which.
        if self._previous and moment < self._previous - timedelta(minutes=5):
            moment = max(moment, local.replace(fold=1).astimezone(UTC))
        self._previous = moment
        return moment.isoformat()[:17]

    def _tz(self, parts: dict[str, str]) -> tzinfo:
        name = (parts["zone"] or "").upper()
        if parts["offset"]:
            if not (zone := find_zone(parts["offset"])):
                raise ValueError("no such offset")
            return zone
        if parts["region"] and (zone := find_zone(parts["region"])):
            return zone
        if name in ZONE_HOURS:
            return timezone(timedelta(hours=ZONE_HOURS[name]))
        if self._zone is None:
            why = f"{name} names several time zones" if name else "Some times have no time zone"
            self.warn(f"{why}, so UTC was assumed. Set it with --timezone.")
        return self._zone or UTC

    def _date(self, parts: dict[str, str]) -> tuple[int, int, int]:
        if "a" in parts:
            return self._numbered(parts["a"], parts["b"], parts["c"])
        name, day = parts["month"], int(parts["day"])
        month = int(name) if name.isdigit() else MONTHS.index(name.lower()) + 1
        if "run" in parts:
            if self._options.date_order:
                return self._numbered(parts["year"], name, parts["day"])
            self.warn("Dates of six digits were read as ymd. Set it with --date-order.")
        if parts["year"]:
            return _year(parts["year"]), month, day
        date(2000, month, day)  # An impossible date must not turn the year.
        year = self._years.of(month, day)
        if self._options.year is None and not self._told_year:
            self._told_year = True
            self.warn(f"Some dates have no year, so {year} was assumed. Set it with --year.")
        return year, month, day

    def _numbered(self, *numbers: str) -> tuple[int, int, int]:
        readings = _readings(numbers)
        if self._order is None and len(set(readings.values())) == 1:
            return next(iter(readings.values()))
        if self._order is None and readings:
            self._order = self._settled(set(readings), numbers)
        if self._order not in readings:
            raise ValueError("no such date")
        return readings[self._order]

    def _settled(self, orders: set[DateOrder], numbers: tuple[str, ...]) -> DateOrder:
        """Find the order of day and month from nearby dates that rule the other orders out."""
        left = set(orders)
        for piece in self._look_around():
            for other in set(NUMBERED_DATE.findall(piece)):
                left &= set(_readings(other)) or left
            if len(left) < 2:
                break
        if len(left) == 1:
            (order,) = left
            self.warn(f"Dates such as {'/'.join(numbers)} were read as {order}, as others must be.")
            return order
        raise Unreadable(
            "ambiguous_date",
            f"has the date {'/'.join(numbers)}, whose day and month are ambiguous",
            f"Give their order with {' or '.join(f'--date-order {o}' for o in sorted(orders))}.",
        )


def _readings(numbers: tuple[str, ...]) -> dict[DateOrder, tuple[int, int, int]]:
    readings = {}
    for order in get_args(DateOrder):
        part = dict(zip(order, numbers, strict=True))
        if len(part["y"]) > 1 and 1 <= int(part["m"]) <= 12 and 1 <= int(part["d"]) <= 31:
            readings[order] = _year(part["y"]), int(part["m"]), int(part["d"])
    return readings


def _year(digits: str) -> int:
    return int(digits) + (2000 if len(digits) == 2 else 0)


def _with_fraction(whole: str, fraction: str | None) -> str:
    return f"{whole}.{fraction[:9]}Z" if fraction else f"{whole}Z"
