"""The five levels of a log record, and the other names that programs give them."""

from typing import Literal, get_args

Level = Literal["debug", "info", "warn", "error", "fatal"]

LEVELS: tuple[Level, ...] = get_args(Level)

_OTHER_NAMES: dict[Level, str] = {
    "debug": "trace verbose fine finer finest dbg trc",
    "info": "information informational notice log inf",
    "warn": "warning wrn",
    "error": "err severe",
    "fatal": "critical crit panic alert emerg emergency ftl",
}
LEVEL_NAMES: dict[str, Level] = {
    name: level for level, others in _OTHER_NAMES.items() for name in (level, *others.split())
}


def level_named(name: str | None) -> Level | None:
    return LEVEL_NAMES.get(name.lower()) if name else None
