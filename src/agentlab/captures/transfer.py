"""Copy a capture between a lab and an export, or the folder of a user's case."""

import functools
import os
import shutil
from pathlib import Path

from pydantic import Field

from agentlab.captures.folder import Capture, Stamp, changed, hash_files, stamp_of, verify_folder
from agentlab.captures.library import Library, staging_folder
from agentlab.captures.manifest import CONTROLLER, EVIDENCE, MANIFEST
from agentlab.core.canonical import sha256
from agentlab.core.captures import CAPTURE_ID, Pins
from agentlab.core.errors import BadInput
from agentlab.core.models import Model

_FILES = {"manifest": MANIFEST, "evidence": EVIDENCE, "controller": CONTROLLER}


class PackedCapture(Model):
    """A capture's files with one character for each byte, so that they come back exactly."""

    id: str = Field(pattern=f"^{CAPTURE_ID}$")
    manifest: str
    evidence: str
    controller: str

    @property
    def pins(self) -> Pins:
        return Pins(**{part: sha256(self.content(part)) for part in _FILES})

    def content(self, part: str) -> bytes:
        return bytes(getattr(self, part).encode("latin-1", errors="backslashreplace"))


def pack_capture(capture: Capture) -> PackedCapture:
    texts = {
        part: (capture.folder / name).read_bytes().decode("latin-1")
        for part, name in _FILES.items()
    }
    packed = PackedCapture(id=capture.id, **texts)
    if packed.pins != capture.pins:
        raise changed(capture.id)
    return packed


def unpack_capture(packed: PackedCapture, library: Library) -> bool:
    """Add a capture to the lab. Return False, and change nothing, if its ID is already there."""
    try:
        library.location_of(packed.id)
    except BadInput:
        with staging_folder(library.home) as staging:
            folder = staging / packed.id
            folder.mkdir()
            for part, name in _FILES.items():
                (folder / name).write_bytes(packed.content(part))
            verify_folder(folder)
            folder.rename(library.home / packed.id)
        return True
    return False


_FOR_GIT = {
    ".gitattributes": "# A capture is verified byte for byte, so no checkout may convert it.\n"
    "* -text -filter -ident -working-tree-encoding\n",
    ".gitignore": "# The case needs every file here, whatever else is ignored.\n!*\n",
}


def copy_to_case_folder(capture: Capture, folder: Path) -> Path:
    """Copy a capture into a folder of cases, unless it is there already, and return the copy."""
    target = folder / capture.id
    if not os.path.lexists(target):
        _copy(capture.folder, target, _FOR_GIT)
    _require_same(target, capture)
    return target


def copy_from_case_folder(capture_id: str, folder: Path, library: Library) -> None:
    """Copy a case's capture into the lab, so that no run, worker or export needs its folder."""
    source = folder / capture_id
    if not source.is_dir():
        return
    try:
        library.location_of(capture_id)
    except BadInput:
        try:
            verify_folder(source, library.indexes)
        except BadInput as error:
            raise BadInput(error.code, error.message, _restore(source)) from None
        _copy(source, library.home / capture_id, {})
    _require_same(source, library.verify(capture_id))


def _require_same(folder: Path, capture: Capture) -> None:
    """Refuse a damaged copy even if the lab has a good one, since a fresh clone would fail."""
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
    """Copy a capture's folder whole or not at all. Another process may copy it first."""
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
