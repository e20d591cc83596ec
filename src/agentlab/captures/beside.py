"""A capture kept beside a case in the user's repository, and brought from there into a lab."""

import functools
import os
import shutil
from pathlib import Path

from agentlab.captures.folder import Capture, Stamp, hash_files, stamp_of, verify_folder
from agentlab.captures.library import Library
from agentlab.captures.manifest import CONTROLLER, EVIDENCE, MANIFEST
from agentlab.captures.staging import staging_folder
from agentlab.contracts.captures import Pins
from agentlab.contracts.errors import BadInput

_FOR_GIT = {
    ".gitattributes": "# A capture is verified byte for byte, so no checkout may convert it.\n"
    "* -text -filter -ident -working-tree-encoding\n",
    ".gitignore": "# The case needs every file here, whatever else is ignored.\n!*\n",
}


def put_beside(capture: Capture, folder: Path) -> Path:
    """Cases in one folder share the copy."""
    target = folder / capture.id
    if not os.path.lexists(target):
        _copy(capture.folder, target, _FOR_GIT)
    _require_same(target, capture)
    return target


def adopt(capture_id: str, folder: Path, library: Library) -> None:
    """Runs read only the lab's own copy, so no snapshot, worker or export needs the folder."""
    source = folder / capture_id
    if not source.is_dir():
        return
    try:
        library.shelf_of(capture_id)
    except BadInput:
        try:
            verify_folder(source, library.indexes)
        except BadInput as error:
            raise BadInput(error.code, error.message, _restore(source)) from None
        _copy(source, library.home / capture_id, {})
    _require_same(source, library.verify(capture_id))


def _require_same(folder: Path, capture: Capture) -> None:
    """A damaged copy is refused even where the lab has a good one, as a fresh clone would be."""
    if _pins(folder, stamp_of(folder)) != capture.pins:
        raise BadInput(
            "capture_changed",
            f"The copy of capture {capture.id} beside the case differs from the lab's.",
            _restore(folder),
        )


@functools.lru_cache(maxsize=256)
def _pins(folder: Path, _stamp: Stamp) -> Pins:
    return hash_files(folder)


def _restore(folder: Path) -> str:
    return (
        f"Restore {os.path.relpath(folder)} from git. If git changed its line endings, commit the "
        ".gitattributes that `case new` put in it."
    )


def _copy(source: Path, target: Path, extras: dict[str, str]) -> None:
    """The folder appears whole or not at all. Another process may get there first."""
    try:
        with staging_folder(target.parent) as staging:
            (made := staging / target.name).mkdir()
            for name in (MANIFEST, EVIDENCE, CONTROLLER):
                shutil.copyfile(source / name, made / name)
            for name, text in extras.items():
                (made / name).write_bytes(text.encode())
            made.rename(target)
    except OSError as error:
        if not os.path.isdir(target):  # noqa: PTH112 - it never raises
            raise BadInput(
                "unwritable_file",
                f"Cannot copy capture {target.name}: {error.strerror}.",
                f"Make room in {target.parent}, or make it writable.",
            ) from None
