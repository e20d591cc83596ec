"""The embedded server starts from any state that a home can be left in."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psycopg
import pytest

from agentlab.core.errors import HarnessFault, LabError
from agentlab.store.postgres import embedded, postmaster, programs

START = """
import pathlib, sys
from agentlab.store.postgres import embedded
print(embedded.start(pathlib.Path(sys.argv[1])))
"""


def command(home):
    return subprocess.Popen(
        [sys.executable, "-c", START, home],
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def ask(url, sql="SELECT current_database()"):
    with psycopg.connect(url) as connection:
        return connection.execute(sql).fetchone()[0]


def save_a_row(url):
    with psycopg.connect(url) as connection:
        connection.execute("CREATE TABLE kept AS SELECT 'é😀' AS word")


def data(home):
    return home.resolve() / "postgres" / "data"


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_data_survives_a_stop_and_a_start(home):
    assert not embedded.running(home)
    url = embedded.start(home)
    save_a_row(url)
    assert embedded.running(home)
    assert embedded.stop(home)
    assert not embedded.running(home)
    assert not embedded.stop(home)
    assert embedded.start(home) == url
    assert ask(url, "TABLE kept") == "é😀"


def test_asking_about_an_unused_home_makes_nothing(tmp_path):
    assert not embedded.running(tmp_path)
    assert not embedded.stop(tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_the_server_is_private_and_durable(home):
    url = embedded.start(home)
    wanted = {
        "listen_addresses": "",
        "fsync": "on",
        "server_encoding": "UTF8",
        "max_connections": "200",
    }
    assert {name: ask(url, f"SHOW {name}") for name in wanted} == wanted
    assert data(home).parent.stat().st_mode & 0o777 == 0o700


def test_starting_a_running_server_spawns_nothing(home, monkeypatch):
    url = embedded.start(home)
    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "Popen", lambda *_, **__: pytest.fail("spawned a process"))
        assert embedded.start(home) == url


def test_commands_starting_at_once_share_one_server_that_outlives_them(new_home):
    home = new_home(empty=True)
    commands = [command(home) for _ in range(3)]
    # Reading to the end also shows that the server holds none of their pipes.
    (url,) = {started.communicate(timeout=90)[0].strip() for started in commands}
    assert [started.returncode for started in commands] == [0, 0, 0]
    assert ask(url) == "agentlab"
    server = postmaster.pid(data(home))
    assert os.getsid(server) == server


def test_a_command_killed_during_initdb_leaves_nothing_in_the_way(new_home):
    home = new_home(empty=True)
    with command(home) as killed:
        wait_until((home / "postgres/draft/global/pg_control").exists)
        killed.kill()
    assert not data(home).exists()
    assert ask(embedded.start(home)) == "agentlab"


def test_an_awkward_home_and_environment_work_from_nothing(new_home, monkeypatch):
    home = new_home("""it's "é", 100%41 $HOME `x` a:b\\/""" + "long" * 60, empty=True)
    for name, value in {
        "LC_ALL": "xx_XX.nonsense",
        "PGDATA": "/nowhere",
        "PGHOST": "/nowhere",
        "PGHOSTADDR": "not-an-address",
        "PGPORT": "1",
        "PGUSER": "someone",
        "PGDATABASE": "production",
        "PGOPTIONS": "-c default_transaction_read_only=on",
        "PGCLIENTENCODING": "LATIN1",
        "PGGSSENCMODE": "require",
        "PGCHANNELBINDING": "require",
        "PGREQUIREAUTH": "scram-sha-256",
        "PGREQUIREPEER": "someone",
        "PGTARGETSESSIONATTRS": "standby",
    }.items():
        monkeypatch.setenv(name, value)
    url = embedded.start(home)
    save_a_row(url)
    assert ask(url, "TABLE kept") == "é😀"


def test_psql_accepts_the_url(new_home):
    home = new_home("a b")
    psql = programs.obtain(home).bin / "psql"
    query = [psql, "-XAtc", "SELECT current_database()", embedded.start(home)]
    assert subprocess.check_output(query) == b"agentlab\n"


def test_a_deleted_link_comes_back_without_a_restart(new_home):
    home = new_home("long" * 30)
    url = embedded.start(home)
    server = postmaster.pid(data(home))
    link = Path(psycopg.conninfo.conninfo_to_dict(url)["host"])
    link.unlink()
    assert embedded.start(home) == url
    assert (ask(url), postmaster.pid(data(home))) == ("agentlab", server)
    embedded.stop(home)
    assert not link.is_symlink()


@pytest.mark.parametrize("squatter", ["folder", "link elsewhere", "another user's link"])
def test_a_link_name_that_is_taken_is_passed_over(squatter, tmp_path, monkeypatch, request):
    monkeypatch.setattr(postmaster, "_LINKS", tmp_path)
    folder = tmp_path / ("long" * 30)
    first = postmaster.url(folder)
    (link,) = tmp_path.iterdir()
    if squatter == "another user's link":
        request.getfixturevalue("as_root")
        os.lchown(link, 12345, 12345)
    else:
        link.unlink()
        link.mkdir() if squatter == "folder" else link.symlink_to(tmp_path)
    assert postmaster.url(folder) != first


def test_a_server_that_lost_its_socket_is_restarted(home):
    embedded.start(home)
    (data(home) / postmaster.SOCKET).unlink()
    assert ask(embedded.start(home)) == "agentlab"


def test_a_killed_server_recovers_what_was_committed(home):
    url = embedded.start(home)
    save_a_row(url)
    with psycopg.connect(url, autocommit=True):
        os.kill(postmaster.pid(data(home)), signal.SIGKILL)
        wait_until(lambda: not embedded.running(home))
        assert ask(embedded.start(home), "TABLE kept") == "é😀"


def test_a_process_that_reuses_the_recorded_pid_is_left_alone(home):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        for name in ("postmaster.pid", f"{postmaster.SOCKET}.lock"):
            (data(home) / name).write_text(
                f"{bystander.pid}\n{data(home)}\n0\n5432\n.\n\n\nready\n"
            )
        assert not embedded.running(home)
        assert not embedded.stop(home)
        assert ask(embedded.start(home)) == "agentlab"
        assert bystander.poll() is None


def test_the_server_of_a_deleted_home_does_not_disturb_its_successor(new_home):
    home = new_home()
    save_a_row(embedded.start(home))
    old = postmaster.pid(data(home))
    shutil.rmtree(home)
    try:
        url = embedded.start(new_home())
    finally:
        os.kill(old, signal.SIGQUIT)
    wait_until(lambda: not postmaster._arguments(old))
    assert ask(url, "SELECT to_regclass('kept')") is None
    assert embedded.running(home)


def test_data_is_never_opened_by_another_major_version(home):
    (data(home) / "PG_VERSION").write_text("99\n")
    with pytest.raises(LabError, match="version 99"):
        embedded.start(home)


def test_damaged_data_is_reported_and_kept(home):
    (data(home) / "PG_VERSION").unlink()
    with pytest.raises(HarnessFault, match="PG_VERSION"):
        embedded.start(home)
    assert (data(home) / "base").is_dir()


def test_a_failed_start_shows_the_end_of_the_log(home):
    (data(home) / "postgresql.auto.conf").write_text("shared_buffers = plenty\n")
    with pytest.raises(HarnessFault, match=r"shared_buffers.*plenty"):
        embedded.start(home)


def test_a_home_that_cannot_be_written_is_explained(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(HarnessFault, match="Set AGENTLAB_HOME"):
        embedded.start(tmp_path / "file" / "home")


def test_root_does_not_take_over_another_users_database(as_root, home):
    os.chown(home / "postgres", 12345, 12345)
    with pytest.raises(HarnessFault, match="another user"):
        embedded.start(home)
