"""Remove paths and database addresses from errors that are shown outside the terminal."""

from agentlab.core.results import RunError

_ABOUT_A_FILE = {
    "file_too_large",
    "invalid_agent",
    "invalid_case",
    "invalid_files",
    "invalid_key",
    "unreadable_file",
}


def safe_message(code: str, message: str) -> str:
    """Return a message that is safe to show in place of an error's own."""
    if code in _ABOUT_A_FILE:
        return "One of the lab's files or keys has a mistake. `agentlab doctor` shows which."
    if code == "database_unavailable":
        return "The database is unavailable."
    return message


def safe_error(error: RunError | None) -> RunError | None:
    """Make a saved error safe to show. Its next step can quote PostgreSQL's client."""
    return error and error.model_copy(update={"message": safe_message(error.code, error.message)})
