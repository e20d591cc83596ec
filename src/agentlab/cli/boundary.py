"""The edge of the process: every error becomes one message and the contract's exit code."""

import logging
import os
import signal
import sys
import warnings
from typing import NoReturn

import typer

from agentlab.cli.terminal import present, say
from agentlab.contracts.errors import BadInput, HarnessFault, LabError, error_body


class Signalled(BaseException):
    def __init__(self, number: int) -> None:
        self.number = number


def execute(app: typer.Typer, name: str) -> NoReturn:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, raise_signalled)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    logging.basicConfig(level=logging.WARNING, format="%(levelname)s %(message)s")
    warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
    try:
        code = app(prog_name=name, standalone_mode=False) or 0
    except Signalled as stop:
        _report(LabError("cancelled", "Cancelled."))
        code = 128 + stop.number
    except Exception as error:
        if os.environ.get("AGENTLAB_DEBUG"):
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
        return BadInput("usage", error.format_message(), f"See `{path} --help`.")
    if isinstance(error, OSError):
        where = f" ({error.filename})" if error.filename else ""
        return HarnessFault(
            "system_error",
            f"The system refused: {error.strerror or error}{where}.",
            "`agentlab doctor` may show why.",
        )
    return HarnessFault(
        "internal",
        f"The lab crashed with {type(error).__name__}: {error}",
        "Run it again with AGENTLAB_DEBUG=1 for a traceback to report.",
    )


def _report(error: LabError) -> int:
    if "--json" in sys.argv[1:]:
        present(True, error_body(error.code, str(error)), [])
    else:
        say([("Error: ", "red"), error.message])
        if error.next_step:
            say(error.next_step)
    return error.exit_code
