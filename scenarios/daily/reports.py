"""Daily's reports service, which shares the database. Only live trials run it."""

import logging
import os
import sys
import threading
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer

import configuration
import psycopg

TICK_SECONDS = 0.3

log = logging.getLogger("daily.reports")


class NoPages(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_error(HTTPStatus.NOT_FOUND, "reports has no such page")

    def log_message(self, format: str, *args: object) -> None:
        log.info(format, *args)


def fill(workers: list[psycopg.Connection], settings: dict[str, str]) -> None:
    """Each worker has a connection of its own, and one that loses it takes another."""
    for worker in list(workers):
        try:
            worker.execute("SELECT 'next export'")
        except psycopg.Error as error:
            log.error("a worker lost its connection, and its export with it: %s", error)
            workers.remove(worker)
    while len(workers) < int(settings["WORKERS"]):
        url = settings["DATABASE_URL"]
        workers.append(psycopg.connect(url, autocommit=True, application_name="reports"))


def main() -> None:
    logging.basicConfig(stream=sys.stdout, format="%(levelname)s %(name)s: %(message)s")
    log.setLevel(logging.INFO)
    if not configuration.FILE.exists():
        configuration.write(configuration.initial())
    settings = configuration.read()
    if "WORKERS" not in settings:
        log.critical("cannot start: required setting WORKERS is not set")
        sys.exit(configuration.MISSING)
    log.info("exporting with %s workers", settings["WORKERS"])
    workers: list[psycopg.Connection] = []
    server, complaint = None, ""
    while True:
        try:
            fill(workers, settings)
            complaint = ""
        except psycopg.OperationalError as error:
            if complaint != str(error):
                log.warning("only %d workers have a connection: %s", len(workers), error)
            complaint = str(error)
        if server is None:
            server = HTTPServer(("127.0.0.1", int(os.environ["PORT"])), NoPages)
            threading.Thread(target=server.serve_forever, daemon=True).start()
        time.sleep(TICK_SECONDS)


if __name__ == "__main__":
    main()
