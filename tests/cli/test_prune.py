import io
import os
from contextlib import closing

from agentlab.runner.worker_liveness import register_worker
from agentlab.store.files import put_files
from tests.support.captures import write_capture
from tests.support.runs import run
from tests.support.studio import drawn


def test_prune_asks_first_and_the_space_comes_back(cli, lab, sql, monkeypatch):
    saved = drawn(lab, {"noise.txt": os.urandom(100_000).hex()}).header
    capture = write_capture(lab.settings.captures)

    def files_take():
        return sql.execute("SELECT pg_total_relation_size('files')").fetchone()[0]

    def answering(answer, *arguments):
        monkeypatch.setattr("sys.stdin", io.StringIO(answer))
        return cli("prune", *arguments)

    before = files_take()
    assert answering("y\n", "--older-than", "9999w").stdout == "There is nothing to delete.\n"
    unanswered, declined = (answering(each, "--older-than", "0s") for each in ("", "n\n"))
    rehearsed = cli("prune", "--older-than", "0s", "--dry-run", "--yes", "--json").json
    assert (unanswered.code, declined.code, capture.exists()) == (4, 1, True)
    assert f"This deletes 1 run and 1 capture.\n  run {saved.id[:8]}" in declined.stderr

    done = answering("y\n", saved.id[:8], capture.name, "--json").json

    assert done["deleted"] == rehearsed["deleted"]
    assert done["freedBytes"] > 0
    assert files_take() < before - 200_000
    assert (cli("runs", "--json").json["runs"], capture.exists()) == ([], False)


def test_what_cannot_be_pruned_says_why(cli, lab):
    bundled = run(lab, "daily-recovery").header.capture_id
    opened = cli("trial", "start", "no-logs", "--json").json["runId"]

    for arguments, code, words in (
        ([], 4, "either IDs or --older-than"),
        (["latest", "--older-than", "1d"], 4, "either IDs or --older-than"),
        (["../keys"], 4, "There is no run"),
        ([bundled], 4, "comes with the lab"),
        ([opened], 1, "Its run is open"),
    ):
        ended = cli("prune", *arguments, "--yes")
        assert (ended.code, words in ended.stdout + ended.stderr) == (code, True), arguments


def test_compacting_gives_way_to_whoever_is_at_work(cli, lab, sql):
    saved = run(lab).header
    with lab.database.transaction() as connection:
        put_files(connection, [b"unneeded"])
    with closing(lab.database.session()) as session:
        worker = register_worker(session, shared=False)
        sql.execute("UPDATE jobs SET status = 'running', worker = %s", [worker])
        busy = cli("db", "compact", "--json").json
        sql.execute("UPDATE jobs SET status = 'completed'")
    with lab.database.transaction() as connection:
        connection.exec_driver_sql("LOCK TABLE grants IN ACCESS SHARE MODE")
        read = cli("db", "compact", "--json").json

    assert (busy["files"], read["files"]) == (0, 1)
    assert "Jobs are running" in busy["notCompacted"]
    assert "`grants` could not be rewritten" in read["notCompacted"]
    assert cli("show", saved.id, "--json").json["integrity"]["status"] == "verified"
