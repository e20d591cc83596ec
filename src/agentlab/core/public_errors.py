"""What may be said of an error away from the operator's terminal: no path, no database address."""

from agentlab.core.results import RunError

_ABOUT_A_FILE = {
    "file_too_large",
    "invalid_agent",
    "invalid_case",
    "invalid_files",
    "invalid_key",
    "unreadable_file",
}


def disclosed(code: str, message: str) -> str:
    if code in _ABOUT_A_FILE:
        return "One of the lab's files or keys has a mistake. `agentlab doctor` shows which."
    if code == "database_unavailable":
        return "The database is unavailable."
    return message


def disclosed_error(error: RunError | None) -> RunError | None:
    """A saved error's message ends with its next step, which can quote PostgreSQL's client."""
    return error and error.model_copy(update={"message": disclosed(error.code, error.message)})
