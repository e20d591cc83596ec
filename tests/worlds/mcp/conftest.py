import pytest


@pytest.fixture(autouse=True)
def _servers_leave_marks(monkeypatch, tmp_path):
    monkeypatch.setenv("MARKS", str(tmp_path))
