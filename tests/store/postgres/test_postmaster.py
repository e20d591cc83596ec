"""PostgreSQL runs for root, by whichever way the machine allows."""

import os
import pwd
import subprocess

import psycopg
import pytest

from agentlab.core.errors import HarnessFault
from agentlab.store.postgres import embedded
from agentlab.store.postgres.postmaster import unprivileged

REFUSE = "echo 'Operation not permitted' >&2; exit 1"


def test_an_ordinary_user_needs_no_prefix(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    assert unprivileged(tmp_path) == []


@pytest.mark.parametrize("namespaces", [True, False])
def test_the_prefix_drops_root_and_keeps_the_pid(as_root, namespaces, tmp_path, shadow):
    if not namespaces:
        shadow("unshare", REFUSE)
    command = [*unprivileged(tmp_path / "data"), "sh", "-c", "echo $$; id -u"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        pid, uid = map(int, process.stdout.read().split())
    assert (pid, uid) == (process.pid, pwd.getpwnam("nobody").pw_uid)


def test_without_namespaces_the_server_runs_inside_a_folder_closed_to_others(as_root, home, shadow):
    shadow("unshare", REFUSE)
    home.chmod(0o700)
    with psycopg.connect(embedded.start(home)) as connection:
        connection.execute("CREATE TABLE written ()")
    assert (home / "postgres/data/PG_VERSION").owner() == "nobody"


def test_root_is_told_what_to_do_when_no_way_works(as_root, tmp_path, shadow):
    shadow("unshare", REFUSE)
    shadow("setpriv", REFUSE)
    with pytest.raises(HarnessFault, match=r"not permitted.*ordinary user"):
        unprivileged(tmp_path)
    assert tmp_path.owner() == "root"
