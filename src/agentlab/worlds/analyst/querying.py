"""Run one read-only SQL statement, as a script in the sandbox, with the standard library alone.

It prints `{"columns", "rows"}` or `{"error"}`, and never a part of a result.
"""

import json
import math
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

REQUEST = "request.json"
MOST_ROWS = 500
MOST_BYTES = 30_000

_READING = {
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
}
_DESCRIBING = {"table_info", "table_xinfo", "table_list", "index_list", "foreign_key_list"}
_READ_ONLY = "Only SELECT is allowed: the source is read-only, and nothing can be attached to it."
_ASK_FOR_LESS = "Nothing is returned in part: aggregate, or page with LIMIT and OFFSET."


def answer(database: str, sql: str) -> str:
    try:
        with closing(sqlite3.connect(f"file:{database}?immutable=1", uri=True)) as connection:
            # SQLite sets such functions up on first use, which an authorizer takes for a write.
            connection.execute("SELECT 1 FROM pragma_table_info(''), json_each('[]')")
            connection.set_authorizer(_authorize)
            cursor = connection.execute(sql)
            rows = [list(map(_plain, row)) for row in cursor.fetchmany(MOST_ROWS + 1)]
    except (sqlite3.Error, ValueError, MemoryError) as error:
        refused = any(words in str(error) for words in ("not authorized", "authorization denied"))
        return _error(_READ_ONLY if refused else f"SQLite says: {str(error)[:500] or 'no memory'}")
    if cursor.description is None:
        return _error("There is no SELECT in that text.")
    if len(rows) > MOST_ROWS:
        return _error(f"The result has more than {MOST_ROWS} rows. {_ASK_FOR_LESS}")
    result = json.dumps({"columns": [column[0] for column in cursor.description], "rows": rows})
    if len(result) > MOST_BYTES:
        return _error(f"The result takes more than {MOST_BYTES:,} bytes. {_ASK_FOR_LESS}")
    return result


def _authorize(action: int, subject: str | None, *_: str | None) -> int:
    describes = action == sqlite3.SQLITE_PRAGMA and (subject or "").lower() in _DESCRIBING
    return sqlite3.SQLITE_OK if action in _READING or describes else sqlite3.SQLITE_DENY


def _plain(value: object) -> object:
    """Turn bytes and infinity, which JSON lacks, into text."""
    if isinstance(value, bytes):
        return f"x'{value.hex()}'"
    return str(value) if isinstance(value, float) and math.isinf(value) else value


def _error(message: str) -> str:
    return json.dumps({"error": message})


if __name__ == "__main__":
    sys.stdout.write(answer(**json.loads(Path(REQUEST).read_bytes())))
