"""A capture as part of an export, and from there into another lab's captures folder."""

from pydantic import Field

from agentlab.captures.folder import Capture, changed, verify_folder
from agentlab.captures.library import Library
from agentlab.captures.manifest import CONTROLLER, EVIDENCE, MANIFEST
from agentlab.captures.staging import staging_folder
from agentlab.contracts.canonical import sha256
from agentlab.contracts.captures import CAPTURE_ID, Pins
from agentlab.contracts.errors import BadInput
from agentlab.contracts.models import Model

_FILES = {"manifest": MANIFEST, "evidence": EVIDENCE, "controller": CONTROLLER}


class PackedCapture(Model):
    """Each file's bytes, one character for each, so that any encoding comes back exactly."""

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
    """False if the lab already has a capture of that ID, which is then left as it is."""
    try:
        library.shelf_of(packed.id)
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
