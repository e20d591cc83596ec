import pytest

from tests.cli.conftest import cli, offline  # noqa: F401 - fixtures


@pytest.fixture(autouse=True)
def _servers_leave_marks(monkeypatch, tmp_path):
    monkeypatch.setenv("MARKS", str(tmp_path))
