"""The lab's errors. Each has a stable code, a message and a next step."""

import errno
from enum import IntEnum


class Exit(IntEnum):
    OK = 0
    FAIL = 1
    NOT_ASSESSED = 2
    HARNESS_FAULT = 3
    BAD_INPUT = 4
    TAMPERED = 5


class LabError(Exception):
    """The base error. `message` may reach agents and browsers, and `next_step` the terminal."""

    exit_code = Exit.HARNESS_FAULT

    def __init__(self, code: str, message: str, next_step: str = "") -> None:
        super().__init__(f"{message} {next_step}".strip())
        self.code = code
        self.message = message
        self.next_step = next_step


class BadInput(LabError):
    """The caller asked for something wrong, and nothing was changed."""

    exit_code = Exit.BAD_INPUT


class HarnessFault(LabError):
    """The lab, its database or a model provider failed. It never counts for or against an agent."""


class AgentFailure(LabError):
    """The agent ended without an acceptable answer, by its own doing."""

    exit_code = Exit.FAIL


class Refused(LabError):
    """A gate said no, and nothing was changed."""

    exit_code = Exit.FAIL


class Stopped(LabError):
    """The work was stopped from outside, as when its experiment's budget ran out."""

    exit_code = Exit.NOT_ASSESSED


class Tampered(LabError):
    """Saved data no longer matches its seal."""

    exit_code = Exit.TAMPERED


MISTAKES_IN_FILES = ("cannot_start", "unknown_tool", "invalid_fault")
"""Bad input that shows only once a job is under way, and that every later run would meet too."""

_HTTP_STATUS = {
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "capture_missing": 404,
    "method_not_allowed": 405,
    "capture_changed": 409,
    "conflict": 409,
    "stale_revision": 409,
    "tools_closed": 409,
    "seal_mismatch": 409,
    "too_large": 413,
    "unsupported_media_type": 415,
    "capture_invalid": 422,
    "capture_rejected": 422,
    "invalid_target": 422,
    "limit_reached": 429,
    "rate_limited": 429,
    "unavailable": 503,
    "database_unavailable": 503,
    "database_full": 503,
    "disk_full": 503,
    "timeout": 504,
}


MAKE_ROOM = "Make room on it. If it holds the lab, `agentlab prune --older-than 30d` may do."


def database_full() -> HarnessFault:
    return HarnessFault(
        "database_full", "The database's disk is full. What was saved is intact.", MAKE_ROOM
    )


def is_out_of_room(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def disk_full() -> HarnessFault:
    return HarnessFault("disk_full", "A file could not be written: its disk is full.", MAKE_ROOM)


def http_status(error: LabError) -> int:
    return _HTTP_STATUS.get(error.code, 400 if isinstance(error, BadInput) else 500)


def error_body(code: str, message: str) -> dict[str, dict[str, str]]:
    return {"error": {"code": code, "message": message}}


def first_cause(error: BaseException) -> BaseException:
    """Unwrap an error from the exception groups that task groups put round it."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
