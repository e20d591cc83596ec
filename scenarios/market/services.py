"""Market, a shop: `services.py NAME` runs one service. A name in `self.build` is a real bug."""

import itertools
import json
import queue
import random
import secrets
import sys
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from http.client import HTTPConnection

import psycopg
from serving import (
    ADDRESSES,
    Json,
    Refusal,
    Request,
    Service,
    call,
    conditions,
    connect,
    log,
    milliseconds,
    send,
    serve,
)

LEEWAY_SECONDS = 2

SCHEMA = """
    CREATE TABLE items AS
        SELECT sku, (15 + sku * 7 % 40) || '.50' AS price FROM generate_series(100, 299) AS sku;
    ALTER TABLE items ADD PRIMARY KEY (sku);
    CREATE TABLE reservations (skus int[], grams int)
"""


def database(options: str = "") -> psycopg.Connection:
    return psycopg.connect(ADDRESSES["database"], autocommit=True, options=options)


class Edge(Service):
    """Customers' requests come in here, and each customer stays with one replica."""

    def asset(self, request: Request) -> None:
        request.note("file")

    def login(self, request: Request) -> Json:
        return self._forward("login", f"auth-{request['user'] // 2 % 2 + 1}", request)

    def view(self, request: Request) -> Json:
        return self._to_shop("view", request)

    def search(self, request: Request) -> Json:
        return self._to_shop("search", request)

    def basket(self, request: Request) -> Json:
        return self._to_shop("basket", request)

    def checkout(self, request: Request) -> Json:
        return self._to_shop("checkout", request)

    def _to_shop(self, action: str, request: Request) -> Json:
        return self._forward(action, f"web-{request['user'] % 2 + 1}", request)

    def _forward(self, action: str, replica: str, request: Request) -> Json:
        request.note("user", "region", via=replica)
        cities = {"eu": "AMS", "uk": "LHR", "br": "GRU"} | (
            {} if "short-map" in self.build else {"us": "IAD"}
        )
        try:
            request["city"] = cities[request["region"]]
        except KeyError:
            log.exception("req=%s could not locate the client", request["req"])
        return call(replica, action, request, seconds=2)


class Auth(Service):
    def login(self, request: Request) -> Json:
        since, rate = conditions.get("drift", (0, 0))
        clock = time.time() + (time.time() - since) * rate
        issued = datetime.fromtimestamp(clock, UTC).isoformat(timespec="milliseconds")
        request.note("user", sid=(sid := secrets.token_hex(4)), iat=issued.replace("+00:00", "Z"))
        roles = list(range(request.get("roles", 0)))
        for _ in roles if "role-by-role" in self.build else ():
            time.sleep(0.012)
        return {"sid": sid, "iat": round(clock, 3), "granted": roles}


class TokenError(Exception):
    pass


class Web(Service):
    def __init__(self, build: list[str]) -> None:
        super().__init__(build)
        self.kept: queue.Queue[HTTPConnection] = queue.Queue(maxsize=1)
        self.wrapping = {"no": 0, "Paper" if "wrapping-names" in build else "paper": 3}

    def view(self, request: Request) -> Json:
        request.note("sku")
        self._verify(request)
        return call("stock", "get", request)

    def search(self, request: Request) -> None:
        request.note(q=json.dumps(request["q"]))

    def basket(self, request: Request) -> Json:
        request.note(items=len(request["skus"]))
        self._verify(request)
        return self._quote(request)

    def checkout(self, request: Request) -> Json:
        request.note("card", "gift", items=len(request["skus"]))
        self._verify(request)
        fee = self.wrapping[request["gift"]]
        call("stock", "reserve", request)
        quote = self._quote(request)
        amount = Decimal(quote["total"]) + fee
        return self._charge(request | {"amount": str(amount)})

    def _verify(self, request: Request) -> None:
        request.note("sid")
        if not 0 <= request["iat"] <= time.time() + LEEWAY_SECONDS:
            raise TokenError("invalid token")

    def _quote(self, request: Request) -> Json:
        for sku in request["skus"] if "line-prices" in self.build else ():
            call("pricing", "quote", request | {"skus": [sku]})
        return call("pricing", "quote", request)

    def _charge(self, order: Json) -> Json:
        try:
            connection = self.kept.get_nowait()
        except queue.Empty:
            connection = connect("payments")
        reply = send(connection, "payments", "charge", order)
        with suppress(queue.Full):
            self.kept.put_nowait(connection)
        return reply


class Stock(Service):
    numbers = itertools.count(101)

    def __init__(self, build: list[str]) -> None:
        super().__init__(build)
        self.cache: dict[int, Json | None] = {}
        self.pool: queue.Queue[tuple[int, psycopg.Connection]] = queue.Queue()
        for _ in range(8):
            self.pool.put((next(self.numbers), database("-c statement_timeout=600")))

    def get(self, request: Request) -> Json:
        request.note("sku", cache="hit" if request["sku"] in self.cache else "miss")
        if (item := self._item(request["sku"], request)) is None:
            raise Refusal(404)
        return item

    def reserve(self, request: Request) -> None:
        request.note(skus=",".join(map(str, skus := request["skus"][:4])))
        grams = sum(self._item(sku, request)["grams"] for sku in skus)
        for tries in (1, 2):
            taken = self._take(request)
            request.note(tries=tries)
            try:
                taken[1].execute("INSERT INTO reservations VALUES (%s, %s)", [skus, grams])
                return
            except psycopg.Error:
                if tries == 2:
                    raise
            finally:
                self.pool.put(taken)

    def export(self, request: Request) -> Json:
        _, connection = taken = self._take(request)
        if "read-only-export" in self.build:
            connection.execute("SET default_transaction_read_only = on")
        [(count,)] = connection.execute("SELECT count(*) FROM items")
        self.pool.put(taken)
        return {"items": count}

    def _item(self, sku: int, request: Request) -> Json | None:
        if sku in self.cache:
            return self.cache[sku]
        _, connection = taken = self._take(request)
        found = connection.execute("SELECT FROM items WHERE sku = %s", [sku]).rowcount
        if found or "early-return" not in self.build:
            self.pool.put(taken)
        if found or "cached-misses" in self.build:
            self.cache[sku] = {"sku": sku, "grams": 3 * sku} if found else None
        return self.cache.get(sku)

    def _take(self, request: Request) -> tuple[int, psycopg.Connection]:
        try:
            taken = self.pool.get(timeout=0.5)
        except queue.Empty:
            raise Refusal(503, error="PoolTimeout") from None
        request.note(conn=taken[0])
        return taken


class Pricing(Service):
    workers = threading.Semaphore(2)

    def __init__(self, build: list[str]) -> None:
        super().__init__(build)
        with database() as connection:
            self.prices = dict(connection.execute("SELECT sku, price FROM items").fetchall())

    def quote(self, request: Request) -> Json:
        count, arrived = len(request["skus"]), time.monotonic()
        with self.workers:
            request.note(items=count, wait_ms=milliseconds(arrived))
            pairs = count**2 if "paired-discounts" in self.build else 0
            # It sleeps in place of computing, or it would starve the services beside it.
            time.sleep((20 + 2 * count + 0.03 * pairs) / 1000)
        total = sum(Decimal(self.prices.get(sku, "9.50")) for sku in request["skus"])
        request.note(total=total)
        return {"total": f"{total:,}" if "grouped-digits" in self.build else str(total)}


class Payments(Service):
    def __init__(self, build: list[str]) -> None:
        super().__init__(build)
        self.idle_seconds = 1.4 if "short-keep-alive" in build else 60

    def charge(self, request: Request) -> None:
        request.note("card", "amount", conn=request.connection)
        if "customs-forms" in self.build and request["region"] == "br":
            time.sleep(0.24 * len(request["skus"]))
        began = time.monotonic()
        call("provider", "charge", request, seconds=5)
        request.note(provider_ms=milliseconds(began))

    def ping(self, request: Request) -> None:
        request.note(conn=request.connection)


class Provider(Service):
    """The payment provider, whose logs the shop never sees."""

    def charge(self, request: Request) -> None:
        slow = request["card"] == conditions.get("slow_card")
        time.sleep(random.uniform(0.95, 1.1) if slow else random.uniform(0.03, 0.05))

    def settle(self, request: Request) -> None:
        time.sleep(conditions.get("settle_seconds", 0.2) * random.uniform(0.9, 1.1))


class Jobs(Service):
    watched = connect("payments")

    def update(self, request: Request) -> None:
        """Import one row of a supplier's list."""
        request.note("sku")
        price = f"{15 + request['sku'] * 7 % 40}{',' if 'local-numbers' in self.build else '.'}50"
        with database() as connection:
            connection.execute(
                "INSERT INTO items VALUES (%s, %s) "
                "ON CONFLICT (sku) DO UPDATE SET price = excluded.price",
                [request["sku"], price],
            )

    def export(self, request: Request) -> None:
        request.note(**call("stock", "export", request))

    def settle(self, request: Request) -> None:
        with database() as connection:
            connection.execute("BEGIN; LOCK reservations IN SHARE MODE")
            request.note(reservations=connection.execute("SELECT FROM reservations").rowcount)
            if "late-commit" not in self.build:
                connection.execute("COMMIT")
            began = time.monotonic()
            call("provider", "settle", request, seconds=5)
            request.note(provider_ms=milliseconds(began))

    def ping(self, request: Request) -> None:
        try:
            send(self.watched, "payments", "ping", request)
        except Refusal:
            send(self.watched, "payments", "ping", request)

    def traces(self, request: Request) -> None:
        raise Refusal(503, error="NoCollector")


class Deploys(Service):
    def rollout(self, request: Request) -> None:
        """Log a change. Each replica logs when it has loaded it."""
        request.note("service", "rev", "by", note=json.dumps(request["note"]))

    rollback = restart = rollout


if __name__ == "__main__":
    name = sys.argv[1]
    if name == "schema":
        database().execute(SCHEMA)
    else:
        kinds = {kind.__name__.lower(): kind for kind in Service.__subclasses__()}
        serve(name, kinds[name.partition("-")[0]])
