"""Finding PostgreSQL's programs, and downloading them when there are none."""

import socket
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from agentlab.core.errors import BadInput, HarnessFault
from agentlab.store.postgres import embedded
from agentlab.store.postgres.programs import CHOICE, Programs, locate, obtain
from tests.support.programs import missing


@pytest.fixture(autouse=True)
def no_choice(monkeypatch, tmp_path):
    monkeypatch.delenv(CHOICE, raising=False)
    monkeypatch.chdir(tmp_path)


def claim_version(shadow, version):
    shadow("initdb", "")
    return shadow("postgres", f"echo 'postgres (PostgreSQL) {version} (Homebrew)'")


def test_a_server_on_the_path_is_found_by_its_major_version(tmp_path, shadow):
    folder = claim_version(shadow, "98beta1")
    assert locate(tmp_path) == locate(tmp_path, 98) == Programs(folder, 98)
    assert locate(tmp_path, 99) is None


def test_an_old_server_does_not_count(tmp_path, shadow):
    claim_version(shadow, "14.9")
    assert locate(tmp_path, 14) is None


def test_a_client_only_install_does_not_count(tmp_path, shadow):
    (claim_version(shadow, "98.1") / "postgres").unlink()
    assert locate(tmp_path, 98) is None


def test_a_chosen_folder_without_a_server_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv(CHOICE, str(tmp_path))
    with pytest.raises(BadInput, match=CHOICE):
        locate(tmp_path)


def test_being_offline_is_explained(tmp_path, monkeypatch):
    monkeypatch.setenv(CHOICE, "download")
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        for name in ("https_proxy", "HTTPS_PROXY"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{refusing.getsockname()[1]}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        with pytest.raises(HarnessFault, match=r"could not be downloaded.*Check the network"):
            obtain(tmp_path)
    assert locate(tmp_path) is None


def test_one_download_replaces_a_half_made_install_and_runs(tmp_path, monkeypatch):
    monkeypatch.setenv(CHOICE, "download")
    home = tmp_path / "it's é, 100%"
    debris = home / "programs/postgresql-17/bin/postgres"
    debris.parent.mkdir(parents=True)
    debris.touch()
    said = []
    try:
        with ThreadPoolExecutor() as pool:
            found = set(pool.map(lambda _: obtain(home, 17, said.append), range(2)))
    except HarnessFault as fault:
        missing(str(fault))
    assert found == {Programs(debris.parent.resolve(), 17)}
    assert sum(line.startswith("Downloading") for line in said) == 1
    try:
        with psycopg.connect(embedded.start(home)) as connection:
            assert connection.info.server_version // 10_000 == 17
    finally:
        embedded.stop(home)
