"""The ways that logs spell a time."""

import re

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
_OFFSET = (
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
    rf"(?: ?(?P<offset>{_OFFSET})(?: [A-Z]{{3,4}}T\b| UTC)?"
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

SPELLINGS = tuple(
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
