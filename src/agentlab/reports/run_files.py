"""Write out the files that a run made."""

from pathlib import Path

from agentlab.core.errors import BadInput, Tampered
from agentlab.store.saved_run import SavedRun


def write_files(run: SavedRun, folder: Path) -> int:
    """Write out the files that a run made, and return their number.

    The folder must be new or empty, so that no name can replace a file or lead through a link.
    """
    if run.integrity.broken:
        raise Tampered("seal_mismatch", f"Its files were not written. {run.integrity.reason}")
    if not run.files:
        raise BadInput("not_found", "The run made no files.", "Leave out --files.")
    for name in run.files:
        if "\0" in name or {"", ".", ".."} & set(name.split("/")):
            raise BadInput("invalid_input", f"The run names a file {name!r}, which is no path.")
    try:
        if folder.exists() and any(folder.iterdir()):
            raise BadInput("conflict", f"{folder} is not empty.", "Name a new folder.")
        for name, content in run.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("xb") as file:
                file.write(content)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", "a name cannot be encoded here")
        raise BadInput(
            "unwritable_file", f"Cannot write to {folder}: {reason}.", "Name another folder."
        ) from None
    return len(run.files)
