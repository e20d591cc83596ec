"""Run a command, turning every error into one message and the documented exit code."""

import atexit
import gc
import logging
import os
import signal
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import typer

from agentlab.core.errors import (
    BadInput,
    HarnessFault,
    LabError,
    disk_full,
    error_body,
    is_out_of_room,
)
from agentlab.terminal.output import document_printed, present, respelt, say

_DEBUG_HINT = "Run it again with AGENTLAB_DEBUG=1 for a traceback to report."
_EXPECTED = (LabError, typer.TyperException)


class Signalled(BaseException):
    def __init__(self, number: int) -> None:
        self.number = number


class _Diagnostics(logging.Handler):
    """A log handler that escapes its text, since an error can quote a model or a request."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info and os.environ.get("AGENTLAB_DEBUG"):
            for line in self.format(record).splitlines():
                say(line)
            return
        error = record.exc_info[1] if record.exc_info else None
        cause = f" ({type(error).__name__}: {error}). {_DEBUG_HINT}" if error else ""
        say(f"{record.levelname.capitalize()}: {record.getMessage().strip()}{cause}")


def execute(command: Callable[..., int | None], name: str) -> NoReturn:
    # Imports make mostly objects that last, and searching them for cycles is a fifth of `show`.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, raise_signalled)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    logging.basicConfig(level=logging.WARNING, handlers=[_Diagnostics()])
    logging.getLogger("psycopg").setLevel(logging.ERROR)  # It warns of errors that it also raises.
    warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
    try:
        code = command(prog_name=name, standalone_mode=False) or 0
    except Signalled as stop:
        _report(LabError("cancelled", "Cancelled."))
        code = 128 + stop.number
    except Exception as error:
        if os.environ.get("AGENTLAB_DEBUG") and not isinstance(error, _EXPECTED):
            raise
        code = _report(_as_lab_error(error, name))
    sys.exit(code)


def raise_signalled(number: int, _frame: object) -> NoReturn:
    raise Signalled(number)


def _as_lab_error(error: Exception, name: str) -> LabError:
    if isinstance(error, LabError):
        return error
    if isinstance(error, typer.TyperException):
        path = getattr(getattr(error, "ctx", None), "command_path", name)
        return BadInput("usage", _without_secrets(error.format_message()), f"See `{path} --help`.")
    if is_out_of_room(error):
        return disk_full()
    if isinstance(error, OSError):
        where = f" ({error.filename})" if error.filename else ""
        return HarnessFault(
            "system_error",
            f"The system refused: {error.strerror or error}{where}.",
            "`agentlab doctor` may show why.",
        )
    crash = f"The lab crashed with {type(error).__name__}: {error}"
    return HarnessFault("internal", crash, _DEBUG_HINT)


def _without_secrets(complaint: str) -> str:
    """Reword a usage error that quotes a secret, since terminals end up in CI logs."""
    from agentlab.repairs.secrets import secret_in

    with suppress(LabError):  # It reads `.env`, which may be broken too.
        if kind := secret_in(complaint):
            return f"An argument is misplaced, and holds what looks like {kind}."
    return f"{complaint.rstrip('.')}."


def _report(error: LabError) -> int:
    # `demo` and `serve` go on working after they have printed their one document.
    if "--json" in sys.argv[1:] and not document_printed():
        present(True, error_body(error.code, respelt(str(error))), [])
    else:
        say([("Error: ", "red"), error.message])
        if error.next_step:
            say(respelt(error.next_step))
    return error.exit_code
