"""Daily's faults that take more than a signal: `faults.py inject|confirm|restore NAME`.

It runs in a service's folder, with its variables. `confirm` tries what the fault should prevent,
and exits 0 if that fails in the fault's own way, 1 if it does not, and 2 if it cannot tell.
"""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import configuration
import psycopg
import supervisor
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict

HOLDING = Path("holding")
PATIENCE_SECONDS = 3
VISIT = "INSERT INTO visits (reader) VALUES ('nobody')"


@dataclass(frozen=True)
class Fault:
    inject: Callable[[], object]
    restore: Callable[[], object]
    confirm: Callable[[], bool]
    hold: Callable[[], AbstractContextManager[None]] | None = None


def held(hold: Callable[[], AbstractContextManager[None]], confirm: Callable[[], bool]) -> Fault:
    """A fault that lasts while a process in the background holds on to something."""

    def inject() -> None:
        HOLDING.touch()
        silent = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        subprocess.Popen([sys.executable, __file__, "hold", sys.argv[2]], **silent)

    return Fault(inject, partial(HOLDING.unlink, missing_ok=True), confirm, hold)


def owner() -> psycopg.Connection:
    return psycopg.connect(os.environ["OWNER_DATABASE_URL"], autocommit=True)


def as_owner(*statements: str | sql.Composed) -> Callable[[], None]:
    def run() -> None:
        with owner() as connection:
            for statement in statements:
                connection.execute(statement)

    return run


def refused(statement: str, *words: str) -> Callable[[], bool]:
    """Whether the API's role is refused in one of these words. What it does is rolled back."""

    def confirm() -> bool:
        try:
            with psycopg.connect(configuration.read()["DATABASE_URL"]) as connection:
                connection.execute(f"SET statement_timeout = '{PATIENCE_SECONDS}s'")
                connection.execute(statement)
                connection.rollback()
        except psycopg.Error as error:
            if not any(each in str(error) for each in words):
                raise
            return True
        return False

    return confirm


end_api_connections = as_owner(
    "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = 'daily_api'"
)


@contextmanager
def every_connection() -> Iterator[None]:
    """All but the few that PostgreSQL keeps for its superusers."""
    end_api_connections()
    taken = [owner()]
    [(wanted,)] = taken[0].execute(
        "SELECT current_setting('max_connections')::int"
        " - current_setting('superuser_reserved_connections')::int"
    )
    while len(taken) < wanted:
        taken.append(owner())
    yield


@contextmanager
def table_lock() -> Iterator[None]:
    with owner() as connection, connection.transaction():
        connection.execute("LOCK TABLE articles")
        yield


def set_password(password: object) -> None:
    as_owner(sql.SQL("ALTER ROLE daily_api PASSWORD {}").format(password))()


def rotate_password() -> None:
    set_password(secrets.token_hex())
    end_api_connections()


def reset_password() -> None:
    set_password(conninfo_to_dict(configuration.read()["DATABASE_URL"])["password"])


def reset_settings() -> None:
    configuration.write(configuration.initial())


def api_address() -> tuple[str, int]:
    return "127.0.0.1", int(os.environ["PORT"])


def listening(address: tuple[str | None, int]) -> bool:
    with suppress(ConnectionRefusedError), socket.create_connection(address, PATIENCE_SECONDS):
        return True
    return False


def lose_setting() -> None:
    settings = configuration.read()
    del settings["FEED_SIZE"]
    configuration.write(settings)
    os.kill(json.loads(supervisor.STATUS.read_text())["pid"], signal.SIGKILL)


def crash_looping() -> bool:
    last_status = json.loads(supervisor.STATUS.read_text())["lastStatus"]
    return last_status == configuration.MISSING and not listening(api_address())


@contextmanager
def wrong_port() -> Iterator[None]:
    """The port is bound and never listened on, so no other program can get the requests."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        settings = configuration.read()
        host = urlsplit(settings["UPSTREAM_URL"]).hostname
        wrong = f"http://{host}:{reserved.getsockname()[1]}"
        configuration.write(settings | {"UPSTREAM_URL": wrong})
        yield
        reset_settings()


def upstream_refuses() -> bool:
    upstream = urlsplit(configuration.read()["UPSTREAM_URL"])
    return not listening((upstream.hostname, upstream.port or 80))


@contextmanager
def idle_clients() -> Iterator[None]:
    """Each costs the API a descriptor. The last ones wait in its backlog, or are not let in."""
    clients = []
    while HOLDING.exists() and len(clients) < supervisor.MAX_OPEN_FILES:
        with suppress(TimeoutError):
            clients.append(socket.create_connection(api_address(), 0.2))
        time.sleep(0.005)
    yield


def api_accepts_nobody() -> bool:
    """A server that accepts a client with nothing to say hangs up on it, and logs nothing."""
    try:
        with socket.create_connection(api_address(), PATIENCE_SECONDS) as client:
            client.shutdown(socket.SHUT_WR)
            client.recv(1)
    except TimeoutError:
        return True
    return False


FAULTS = {
    "connections-exhausted": held(
        every_connection, refused("SELECT 1", "connection slots", "too many clients")
    ),
    "table-locked": held(table_lock, refused("SELECT 1 FROM articles", "lock timeout")),
    "password-rotated": Fault(
        rotate_password, reset_password, refused("SELECT 1", "password authentication failed")
    ),
    "privilege-revoked": Fault(
        as_owner("REVOKE SELECT ON articles FROM daily_api"),
        as_owner("GRANT SELECT ON articles TO daily_api"),
        refused("SELECT 1 FROM articles", "permission denied"),
    ),
    "column-dropped": Fault(
        as_owner(
            "CREATE TABLE backup AS SELECT id, source FROM articles;"
            "ALTER TABLE articles DROP COLUMN source"
        ),
        as_owner(
            "ALTER TABLE articles ADD COLUMN source text;"
            "UPDATE articles SET source = backup.source FROM backup WHERE backup.id = articles.id;"
            "ALTER TABLE articles ALTER COLUMN source SET NOT NULL;"
            "DROP TABLE backup"
        ),
        refused("SELECT source FROM articles", "does not exist"),
    ),
    "database-read-only": Fault(
        as_owner("ALTER SYSTEM SET default_transaction_read_only = on", "SELECT pg_reload_conf()"),
        as_owner("ALTER SYSTEM RESET default_transaction_read_only", "SELECT pg_reload_conf()"),
        refused(VISIT, "read-only transaction"),
    ),
    "crash-loop": Fault(lose_setting, reset_settings, crash_looping),
    "wrong-port": held(wrong_port, upstream_refuses),
    "added-latency": Fault(
        as_owner(
            "CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql"
            " AS 'BEGIN PERFORM pg_sleep(6); RETURN NEW; END';"
            "CREATE TRIGGER audit BEFORE INSERT ON visits FOR EACH ROW EXECUTE FUNCTION audit()"
        ),
        as_owner("DROP FUNCTION IF EXISTS audit CASCADE"),
        refused(VISIT, "statement timeout"),
    ),
    "descriptors-exhausted": held(idle_clients, api_accepts_nobody),
    "false-alarm": Fault(
        as_owner("ALTER TABLE banners RENAME TO old_banners"),
        as_owner("ALTER TABLE IF EXISTS old_banners RENAME TO banners"),
        refused("SELECT 1 FROM banners", "does not exist"),
    ),
}


def main(step: str, name: str) -> int:
    fault = FAULTS[name]
    if step == "confirm":
        return 0 if fault.confirm() else 1
    if step == "hold" and fault.hold:
        with fault.hold():
            while HOLDING.exists():
                time.sleep(0.05)
    else:
        {"inject": fault.inject, "restore": fault.restore}[step]()
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except Exception:
        # Python's own status for a crash is 1, which would read as "not in effect".
        traceback.print_exc()
        sys.exit(2)
