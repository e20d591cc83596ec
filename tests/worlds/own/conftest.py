import shutil
from pathlib import Path

import pytest

from tests.cli.conftest import cli, offline  # noqa: F401 - fixtures

EXAMPLE = Path(__file__).parents[3] / "examples/refunds"


@pytest.fixture
def edit(tmp_path):
    """Copies the example into the current folder, and gives a way to change its scenarios."""
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)

    def replace(file, old, new):
        path = tmp_path / "scenarios" / file
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    return replace
