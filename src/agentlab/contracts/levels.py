"""The five levels of a log record, the other names that programs give them, and finding one."""

import re
from typing import Literal, get_args

Level = Literal["debug", "info", "warn", "error", "fatal"]

LEVELS: tuple[Level, ...] = get_args(Level)

_OTHER_NAMES: dict[Level, str] = {
    "debug": "trace verbose fine finer finest dbg dbug trc trce vrb silly d",
    "info": "information informational notice note log inf i",
    "warn": "warning wrn w",
    "error": "err severe eror erro e",
    "fatal": "critical crit panic alert emerg emergency ftl dpanic f",
}
LEVEL_NAMES: dict[str, Level] = {
    name: level for level, others in _OTHER_NAMES.items() for name in (level, *others.split())
}


def level_named(name: str | None) -> Level | None:
    return LEVEL_NAMES.get(name.lower()) if name else None


_SYSLOG: tuple[Level, ...] = ("fatal", "fatal", "fatal", "error", "warn", "info", "info", "debug")
_PLAIN = "debug|info|warning|warn|error|critical|fatal"
_ANY = "|".join(name for name in LEVEL_NAMES if len(name) > 1)
_IN_CAPITALS = {name.upper(): LEVEL_NAMES[name] for name in _PLAIN.split("|")}
_HEADER = r"(?:\[[^\]]*+\]\s*+|(?:(?=\S*\d)\S++|[-|:,]++|PHP|UTC|\S++(?= [-|] ))\s++)"
# Only the first few words can be the level. Later ones are what the line is about. A word that
# prose also uses, such as "log" or "fine", counts only in capitals or brackets.
_LEVEL = re.compile(
    rf"\s*+{_HEADER}{{0,8}}?(?:"
    rf"[\[<(|]?({_ANY.upper()}|(?i:{_PLAIN})|panic(?=:))[1-5]?(?![\w.=/-])"
    r"|(trace(?![ _-]?(?i:id))|Notice(?=:)|(?:fail|crit|dbug|trce)(?=: \S+\[))(?![\w.=/-])"
    rf"|({_PLAIN.upper()})/\w"
    rf"|[\[<](?:\w*:| )?((?i:{_ANY})|[DIWEF]) *[\]>]"
    rf"|\w+\.({_ANY.upper()}):"
    r"|([DIWEF])(?:\d{4}(?:\d{4})? \d\d:|, \[))"
    rf"|(?:\S*+(?<!:)\s++){{1,4}}?\[?({_PLAIN.upper()}|(?:LOG|NOTICE|PANIC)(?=:))(?![\w.=/-])"
    rf"|[^\s\"]*?[:|;,]({_PLAIN.upper()}|LOG)[:|;,]"
    r"|(?:\S++ ){1,7}?(LOG|NOTICE|WARNING|ERROR|FATAL|PANIC):  "
    rf"|.*?(?<![\w-])(?:level|lvl|severity)(?:=|\": ?)\"?((?i:{_ANY}))\b"
)


def level_numbered(number: int) -> Level | None:
    """Syslog counts down from 7, and Bunyan and Pino up in tens."""
    if number < len(_SYSLOG):
        return _SYSLOG[number]
    return LEVELS[max(0, number // 10 - 2)] if 10 <= number <= 60 else None


def level_in(message: str) -> Level | None:
    if level := _IN_CAPITALS.get(message[:16].lstrip(" -[").partition(" ")[0].rstrip("]:")):
        return level
    match = _LEVEL.match(message, 0, 200)
    # Of .NET's words, this one is too common elsewhere to be a level's name.
    word = match[match.lastindex or 0].lower() if match else ""
    return "error" if word == "fail" else LEVEL_NAMES.get(word)
