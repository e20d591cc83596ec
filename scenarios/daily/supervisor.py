"""Runs Daily's API and starts it again whenever it ends. The first start sets the database up."""

import json
import logging
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import configuration
import psycopg
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict

HERE = Path(__file__).parent
STATUS = Path("supervisor.json")
BUILD = Path("build")
MAX_OPEN_FILES = 64
RESTART_SECONDS = 1

log = logging.getLogger("daily.supervisor")


def make_role(settings: dict[str, str]) -> None:
    """The API signs in with a role that can do only what the feed needs."""
    password = conninfo_to_dict(settings["DATABASE_URL"])["password"]
    with psycopg.connect(os.environ["OWNER_DATABASE_URL"]) as owner:
        owner.execute(sql.SQL("CREATE ROLE daily_api LOGIN PASSWORD {}").format(password))
        owner.execute("ALTER ROLE daily_api SET lock_timeout = '1s'")


def seed() -> None:
    with psycopg.connect(os.environ["OWNER_DATABASE_URL"]) as owner:
        owner.execute((HERE / "schema.sql").read_bytes())
        owner.execute(
            "INSERT INTO sessions VALUES (%s, 'test-reader')", [os.environ["READER_TOKEN_SHA256"]]
        )


def run_api(last_status: int | None) -> int:
    variables = {name: value for name, value in os.environ.items() if name != "OWNER_DATABASE_URL"}
    build = BUILD.read_text() if BUILD.exists() else ""
    program = [HERE / "builds.py", build] if build else [HERE / "api.py"]
    with subprocess.Popen([sys.executable, *program], env=variables) as api:
        try:
            draft = STATUS.with_suffix(".new")
            draft.write_text(json.dumps({"pid": api.pid, "lastStatus": last_status}))
            draft.replace(STATUS)
            return api.wait()
        finally:
            api.terminate()


def main() -> None:
    logging.basicConfig(stream=sys.stdout, format="%(levelname)s %(name)s: %(message)s")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    if not configuration.FILE.exists():
        make_role(configuration.initial())
        seed()
        configuration.write(configuration.initial())
    elif configuration.read().get("RESEED") == "on":
        seed()
    resource.setrlimit(resource.RLIMIT_NOFILE, (MAX_OPEN_FILES, MAX_OPEN_FILES))
    status = None
    while True:
        status = run_api(status)
        how = f"on signal {-status}" if status < 0 else f"with status {status}"
        log.error("api exited %s; starting it again in %d s", how, RESTART_SECONDS)
        time.sleep(RESTART_SECONDS)


if __name__ == "__main__":
    main()
