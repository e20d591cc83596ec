import os

import pytest

from agentlab.core.errors import BadInput
from agentlab.core.files import read_text, replace_file
from agentlab.core.settings import load_settings


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_text_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "file").write_text("é\ntwo\n", encoding=encoding, newline=newline)

    assert read_text(tmp_path / "file") == "é\ntwo\n"


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"one\ncaf\xe9", "line 2"),
        (b"\xef\xbb\xbfone\n\xe9", "line 2"),
        ("one".encode("utf-16-le"), "byte order mark.* Save it as UTF-8"),
        ("a".encode("utf-32"), "UTF-32.* Save it as UTF-8"),
        (b"x" * 11, "larger than the limit"),
        (None, "Cannot read"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, content, reason):
    if content:
        (tmp_path / "file").write_bytes(content)

    with pytest.raises(BadInput, match=reason):
        read_text(tmp_path / "file", limit=10)


def test_a_failed_write_leaves_the_old_file_and_no_other(tmp_path, monkeypatch):
    def full_disk(_handle):
        raise OSError("No space left on device")

    (tmp_path / "file").write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)

    with pytest.raises(OSError):
        replace_file(tmp_path / "file", b"new")

    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_settings_come_from_the_environment_then_dotenv_and_ignore_database_url(
    tmp_path, monkeypatch
):
    saved = "AGENTLAB_HOME=from-file\nAGENTLAB_LOCAL_EXECUTION=0\nDATABASE_URL=postgres://live\n"
    (tmp_path / ".env").write_text(saved, encoding="utf-8-sig", newline="\r\n")
    monkeypatch.setenv("AGENTLAB_HOME", "mine")

    settings = load_settings()

    assert (settings.home.name, settings.local_execution) == ("mine", False)
    assert settings.database_url is None
