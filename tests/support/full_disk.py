"""A lab on a disk that fills up. It mounts a tmpfs, so it is run under `unshare`."""

import io
import json
import os
import subprocess
import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path

import psycopg

from agentlab.cli.main import main
from agentlab.store.postgres import embedded
from agentlab.terminal import output as terminal
from tests.support.commands import eventually

DISK = Path("disk").absolute()


def fill():
    with suppress(OSError), (DISK / "filler").open("ab", buffering=0) as file:
        while True:
            file.write(bytes(1 << 20))


def agentlab(*arguments):
    """In this process, which imports everything once."""
    sys.argv[1:], terminal._document_printed = [*map(str, arguments), "--json"], False
    printed = io.TextIOWrapper(io.BytesIO())
    with redirect_stdout(printed), suppress(SystemExit):
        main()
    return json.loads(printed.buffer.getvalue())


def step(*arguments):
    return (agentlab(*arguments).get("error") or {}).get("code", "ok")


def live_through(url):
    Path("app.log").write_text("2026-01-02T03:04:05Z ERROR The database is gone.\n")
    (DISK / "old.json").write_text("old")
    yield "first run", step("run", "missing-config")
    fill()
    yield "export", step("export", "latest", "--output", DISK / "old.json")
    yield "capture", step("capture", "import", "app.log")
    yield "experiment", step("compare", "hasty", "reference", "--case", "no-logs", "--repeats", 200)
    yield "left", [(DISK / "old.json").read_text(), len(list(DISK.glob("home/captures/*")))]
    # A new segment of the log has no room, which stops the server and keeps it from starting.
    with suppress(psycopg.OperationalError), psycopg.connect(url, autocommit=True) as sql:
        for _ in range(10):
            sql.execute("SELECT pg_logical_emit_message(false, '', ''), pg_switch_wal()")
    eventually(lambda: not embedded.running(DISK / "home"))
    yield "start", step("db", "start")
    yield "prune", step("prune", "--older-than", "1d", "--yes")
    yield "seal", agentlab("show", "latest")["integrity"]["status"]


if __name__ == "__main__":
    DISK.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=140m", "tmpfs", DISK], check=True)
    os.environ["AGENTLAB_HOME"] = str(DISK / "home")
    try:
        print(json.dumps(dict(live_through(embedded.start(DISK / "home")))))
    finally:
        embedded.stop(DISK / "home")
