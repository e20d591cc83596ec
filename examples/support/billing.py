"""A shop's billing service, on SQLite. It takes its port as its argument."""

import csv
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated

import uvicorn
from fastapi import FastAPI, Header, HTTPException
from pydantic import BaseModel, PositiveInt

HERE = Path(__file__).parent
SCHEMA = """
CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY, item TEXT, total_cents INTEGER);
CREATE TABLE IF NOT EXISTS refunds (
    id INTEGER PRIMARY KEY,
    order_id TEXT NOT NULL REFERENCES orders,
    cents INTEGER NOT NULL,
    idempotency_key TEXT UNIQUE,
    created_at TEXT DEFAULT CURRENT_TIMESTAMP
);
"""

app = FastAPI(title="Billing")


class NewRefund(BaseModel):
    cents: PositiveInt


@contextmanager
def transaction() -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(HERE / "billing.db")) as db, db:
        db.row_factory = sqlite3.Row
        db.execute("BEGIN IMMEDIATE")
        yield db


def find_order(db: sqlite3.Connection, order_id: str) -> dict:
    order = db.execute("SELECT * FROM orders WHERE id = ?", [order_id]).fetchone()
    if order is None:
        raise HTTPException(404, "No such order.")
    refunds = db.execute("SELECT cents FROM refunds WHERE order_id = ?", [order_id])
    return {**order, "refunded_cents": sum(refund["cents"] for refund in refunds)}


@app.get("/orders/{order_id}")
def get_order(order_id: str) -> dict:
    with transaction() as db:
        return find_order(db, order_id)


@app.post("/orders/{order_id}/refunds", status_code=201)
def create_refund(
    order_id: str, refund: NewRefund, idempotency_key: Annotated[str | None, Header()] = None
) -> dict:
    """Refund an order. A request that repeats an `Idempotency-Key` gets the first one's refund."""
    with transaction() as db:
        same_key = "SELECT * FROM refunds WHERE idempotency_key = ?"
        if first := db.execute(same_key, [idempotency_key]).fetchone():
            if (first["order_id"], first["cents"]) != (order_id, refund.cents):
                raise HTTPException(409, "That key was used for another refund.")
            return dict(first)
        if refund.cents > find_order(db, order_id)["total_cents"]:
            raise HTTPException(422, "That is more than the order's total.")
        insert = (
            "INSERT INTO refunds (order_id, cents, idempotency_key) VALUES (?, ?, ?) RETURNING *"
        )
        return dict(db.execute(insert, [order_id, refund.cents, idempotency_key]).fetchone())


@app.get("/refunds")
def list_refunds() -> list[dict]:
    with transaction() as db:
        return [dict(refund) for refund in db.execute("SELECT * FROM refunds ORDER BY id")]


if __name__ == "__main__":
    with transaction() as db, (HERE / "orders.csv").open(newline="") as orders:
        db.executescript(SCHEMA)
        seed = "INSERT OR IGNORE INTO orders VALUES (:id, :item, :total_cents)"
        db.executemany(seed, csv.DictReader(orders))
    uvicorn.run(app, port=int(sys.argv[1]), log_level="warning")
