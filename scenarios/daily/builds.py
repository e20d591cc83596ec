"""Daily's API with one change that has a bug in it: `builds.py NAME`. Live trials release these."""

import sys
from typing import Any

import api
import psycopg

prefetched = []


def with_plain_banners(connection: psycopg.Connection) -> dict[str, Any]:
    rows = api.query(connection, "SELECT message FROM banners")
    return {"banners": [{"message": row["message"].encode("ascii").decode()} for row in rows]}


def with_prefetch(_connection: psycopg.Connection) -> dict[str, Any]:
    prefetched.append(api.pool.getconn())
    return {"banners": api.query(prefetched[-1], "SELECT message FROM banners")}


if __name__ == "__main__":
    api.extras = {"plain-banners": with_plain_banners, "prefetch": with_prefetch}[sys.argv[1]]
    api.main()
