"""Data that earlier code saved, in tests/formats, opens whole."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from agentlab.store.postgres import programs
from agentlab.store.tables import REVISION, VERSION_TABLE
from agentlab.upkeep.backups import DUMP
from tests.formats.make import HERE, told

MISJUDGED = HERE / "0010"


@pytest.fixture(params=sorted(HERE.glob("[0-9]*")), ids=lambda folder: folder.name)
def saved(request):
    return request.param


@pytest.fixture
def server_programs(sql):
    [folder] = sql.execute("SELECT setting FROM pg_config WHERE name = 'BINDIR'").fetchone()
    return Path(folder)


@pytest.fixture
def put_in_place(lab, sql, server_programs):
    """Make the home and database what that release left, without today's code touching them."""

    def put(saved):
        home, backup = lab.settings.home, saved / "backup"
        shutil.copytree(backup, home, ignore=shutil.ignore_patterns(DUMP), dirs_exist_ok=True)
        sql.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        restore = [server_programs / "pg_restore", "--no-owner", "--exit-on-error", backup / DUMP]
        subprocess.run([*restore, "--dbname", lab.settings.database_url], check=True)
        assert sql.execute(f"TABLE {VERSION_TABLE}").fetchall() == [(saved.name,)]

    return put


def test_a_data_home_is_upgraded_by_the_first_command(cli, sql, saved, put_in_place):
    put_in_place(saved)

    now = told(lambda *arguments: cli(*arguments, "--json").json)

    assert now == json.loads((saved / "told.json").read_text())
    assert sql.execute(f"TABLE {VERSION_TABLE}").fetchall() == [(REVISION,)]
    assert cli("run", "missing-config").code == 0


def test_a_backup_restores_migrates_and_tells_what_it_told_then(
    cli, sql, saved, server_programs, monkeypatch
):
    monkeypatch.setenv(programs.CHOICE, str(server_programs))
    sql.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    then = json.loads((saved / "told.json").read_text())

    assert cli("db", "restore", saved / "backup").code == 0

    assert sql.execute(f"TABLE {VERSION_TABLE}").fetchall() == [(REVISION,)]
    assert told(lambda *arguments: cli(*arguments, "--json").json) == then
    assert {run["integrity"] for run in then["runs"]} == {"verified"}
    checks = [line.split()[:2] for line in cli("repair", "verify", "latest").stdout.splitlines()]
    # Those two are of the user's project, which is no part of a backup.
    assert [name for name, word in checks if word == "fail"] == ["Target", "Controls"]
    assert cli("capture", "verify", then["captures"][0]["captureId"]).code == 0
    assert len(cli("prune", "--older-than", "0s", "--dry-run", "--json").json["kept"]) == 3


def test_exports_and_a_receipt_verify_and_import(cli, saved):
    [key], [receipt] = (
        list(saved.glob(f"backup/{each}/*")) for each in ("keys/trusted", "receipts")
    )
    then = json.loads((saved / "told.json").read_text())
    exports = [saved / "run.json", saved / "experiment.json"]

    assert [cli("verify", each, "--key", key).code for each in (*exports, receipt)] == [0, 0, 0]
    assert cli("key", "trust", key).code == 0
    run, experiment = (cli("import", each, "--json").json for each in exports)

    assert cli("show", run["runs"][0], "--json").json["integrity"]["status"] == "verified"
    assert experiment["captures"] == [then["captures"][0]["captureId"]]
    agents = cli("experiment", "show", "latest", "--json").json["agents"]
    assert [a["passed"] for a in agents] == [a["passed"] for a in then["experiments"][0]["agents"]]


@pytest.mark.parametrize("way", ["upgraded", "imported"])
def test_runs_that_were_wrongly_passed_keep_their_verdicts_and_are_listed(cli, put_in_place, way):
    [key] = MISJUDGED.glob("backup/keys/trusted/*")
    exports = [MISJUDGED / "refund.json", MISJUDGED / "experiment.json"]
    if way == "upgraded":
        put_in_place(MISJUDGED)
    else:
        assert cli("key", "trust", key).code == 0
        assert [cli("import", each).code for each in exports] == [0, 0]
    refund = cli("verify", exports[0], "--json").json["runs"][0]["id"]
    locked_out = cli("experiment", "show", "latest", "--json").json["id"]

    run, experiment = (
        cli("evaluate", each, "--current", "--json").json for each in (refund, locked_out)
    )

    assert "verdict: pass -> not_assessed" in run["changed"]
    listed = [(each["sealedVerdict"], each["currentVerdict"]) for each in experiment["changed"]]
    assert listed == [("pass", "fail")] * 2
    everywhere = {each["runId"] for each in cli("evaluate", "--current", "--json").json["changed"]}
    assert everywhere == {refund, *(each["runId"] for each in experiment["changed"])}
    for run_id in (refund, *(each["runId"] for each in experiment["changed"])):
        sealed = cli("show", run_id, "--json").json
        assert (sealed["verdict"], sealed["integrity"]["status"]) == ("pass", "verified")
    assert [cli("verify", each, "--key", key).code for each in exports] == [0, 0]
