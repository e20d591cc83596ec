import pytest

from agentlab.core.captures import level_in


@pytest.mark.parametrize(
    ("message", "level"),
    [
        ("WARNING psycopg.pool: error connecting", "warn"),
        ("2026-01-02 03:04:05.678 UTC [41] FATAL:  too many clients", "fatal"),
        ('{"level":"info","msg":"error budget"}', "info"),
        ("- shop.cart - CRITICAL - out of disk", "fatal"),
        ("[http-nio-exec-1] ERROR c.s.Cart - no", "error"),
        ("[core:crit] [pid 7] no", "fatal"),
        ("production.ERROR: no", "error"),
        ("ERROR:root:no", "error"),
        ("W0102 03:04:05.678901 1 pod.go:7] slow", "warn"),
        ("[41] shop@orders LOG:  checkpoint starting", "info"),
        ("INFO the last ERROR was an hour ago", "info"),
        ("    raise error", None),
        ("psycopg.OperationalError: FATAL: no", None),
        ("error.log rotated", None),
        ("Log rotated", None),
        ("error=0 ok=7", None),
    ],
)
def test_a_level_is_read_only_from_the_start_of_a_line(message, level):
    assert level_in(message) == level
