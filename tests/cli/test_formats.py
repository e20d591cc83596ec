"""Data that earlier code saved, in tests/formats, opens whole."""

import json

import pytest

from agentlab.store.postgres import programs
from agentlab.store.tables import REVISION, VERSION_TABLE
from tests.formats.make import HERE, told


@pytest.fixture(params=sorted(HERE.glob("[0-9]*")), ids=lambda folder: folder.name)
def saved(request):
    return request.param


def test_a_backup_restores_migrates_and_tells_what_it_told_then(cli, sql, saved, monkeypatch):
    [folder] = sql.execute("SELECT setting FROM pg_config WHERE name = 'BINDIR'").fetchone()
    monkeypatch.setenv(programs.CHOICE, folder)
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
