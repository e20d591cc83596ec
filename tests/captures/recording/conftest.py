import tempfile
from pathlib import Path

import pytest


@pytest.fixture
def scratch(monkeypatch):
    """The folder in which recorders, here and in child processes, make their scratch data."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        monkeypatch.setenv("TMPDIR", folder)
        monkeypatch.setattr(tempfile, "tempdir", folder)
        yield Path(folder)
