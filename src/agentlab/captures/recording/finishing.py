"""The last steps of any capture, whether its own recorder takes them or a later command does."""

import json
import os
from pathlib import Path

from agentlab.captures.manifest import CONTROLLER, EVIDENCE, MANIFEST, Artifact, Manifest
from agentlab.captures.scan import scan_controller, scan_evidence
from agentlab.contracts.files import replace_file


def artifacts_of(folder: Path) -> dict[str, Artifact]:
    """Hash both files, after forcing them to disk: a manifest never describes bytes it may lose."""
    artifacts = {}
    for name, scan in ((EVIDENCE, scan_evidence), (CONTROLLER, scan_controller)):
        with (folder / name).open("rb") as file:
            os.fsync(file.fileno())
            artifacts[name] = scan(file)
    return artifacts


def save_manifest(folder: Path, manifest: Manifest) -> None:
    replace_file(folder / MANIFEST, json.dumps(manifest.model_dump(), indent=2).encode() + b"\n")
