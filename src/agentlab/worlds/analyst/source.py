"""The database that an analyst is given: its tables, their notes and their raw rows."""

import sqlite3
from contextlib import closing
from typing import Literal

from agentlab.core.models import Json, Model

SOURCE_FILE = "source.sqlite"


class Column(Model):
    name: str
    type: Literal["TEXT", "INTEGER"]
    note: str


class SourceTable(Model):
    name: str
    about: str
    columns: list[Column]
    rows: list[tuple[str | int | None, ...]]


class Source(Model):
    tables: list[SourceTable]

    def records(self, name: str) -> list[Json]:
        table = next(each for each in self.tables if each.name == name)
        names = [column.name for column in table.columns]
        return [dict(zip(names, row, strict=True)) for row in table.rows]

    def as_sqlite(self) -> bytes:
        with closing(sqlite3.connect(":memory:")) as database:
            for table in self.tables:
                columns = ", ".join(f"{each.name} {each.type}" for each in table.columns)
                slots = ", ".join("?" * len(table.columns))
                database.execute(f"CREATE TABLE {table.name} ({columns})")
                database.executemany(f"INSERT INTO {table.name} VALUES ({slots})", table.rows)
            database.commit()
            return database.serialize()


def text(name: str, note: str) -> Column:
    return Column(name=name, type="TEXT", note=note)


def integer(name: str, note: str) -> Column:
    return Column(name=name, type="INTEGER", note=note)
