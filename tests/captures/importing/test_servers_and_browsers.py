# ruff: noqa: E501
"""Time zones, load balancers, extended logs, HAR files, spreadsheets and very long lines."""

import base64
import json

import pytest

from tests.support.importing import imported

MB = 1 << 20


def times(records):
    return [each.get("timestamp") or each.get("startedAt") for each in records]


def requests(records):
    return [(r["method"], r["path"], r["response"]["status"]) for r in records if "response" in r]


@pytest.mark.parametrize(
    "written",
    [
        "2024-06-02 21:30:00 GMT+9",
        "2024-06-02 21:30:00 utc+9",
        "2024-06-02 21:30:00 UTC+9:00",
        "2024-06-02 21:30:00 UTC +09:00",
        "2024-06-02 21:30:00 UTC +9",
        "2024-06-02 21:30:00 (UTC+9)",
        "2024-06-02 21:30:00 +9:00",
        "2024-06-02T21:30:00+9",
        "2024-06-02 18:00:00 GMT+5:30",
        "2024-06-02 18:00:00 GMT+530",
        "2024-06-02 18:00:00 UTC+5.5",
        "2024-06-02 09:30:00 GMT-3",
        "2024-06-02 09:30:00 GMT\u22123",
        "2024-06-02 14:30:00 Europe/Berlin",
        "2024-06-02T14:30:00[Europe/Berlin]",
        "Jun 2, 2024, 9:30:00 PM GMT+9",
        "Sun Jun  2 21:30:00 2024 +0900",
    ],
)
def test_an_offset_is_applied_however_it_is_spelt(tmp_path, written):
    made, records = imported(tmp_path, f"{written} ERROR no room")

    assert times(records) == ["2024-06-02T12:30:00Z"]
    assert records[0]["level"] == "error" and not made.warnings


def test_an_impossible_offset_gives_no_time_and_a_number_in_the_message_is_no_offset(tmp_path):
    text = "2024-06-02 12:30:00 GMT+19 up\n2024-06-02 12:30:00 UTC +3 items"

    assert times(imported(tmp_path, text)[1]) == [None, "2024-06-02T12:30:00Z"]


def test_load_balancers_logs_are_requests(tmp_path):
    lines = [
        'h2 2024-06-02T12:30:00.250000Z app/a/1 198.51.100.2:1 198.51.100.3:80 0.001 0.020 0.000 201 201 9 9 "POST https://a.example:443/carts?x=1 HTTP/2.0" "agent" - - arn "Root=1"',
        'http 2024-06-02T12:30:01.000000Z app/a/1 198.51.100.2:1 - -1 -1 -1 502 - 9 9 "GET http://a.example:80/carts HTTP/1.1" "-" - -',
        '2024-06-02T12:30:02.000000Z classic 198.51.100.2:1 198.51.100.3:80 0.00007 0.001 0.00005 404 404 0 9 "GET http://a.example:80/ HTTP/1.1" "-" - -',
        '[2024-06-02T12:30:03.000Z] "GET /envoy HTTP/1.1" 503 UH 0 19 4 - "-" "agent"',
        'https 2024-06-02T12:30:04.000000Z app/a/1 198.51.100.2:1 - -1 -1 -1 - - 0 0 "- - - " "-" - -',
    ]
    made, records = imported(tmp_path, "\n".join(lines))

    assert requests(records) == [
        ("POST", "/carts?x=1", 201),
        ("GET", "/carts", 502),
        ("GET", "/", 404),
        ("GET", "/envoy", 503),
    ]
    assert times(records)[0] == "2024-06-02T12:30:00.250000Z" and not made.untimed
    assert [each["elapsedMs"] for each in records[:2]] == [21, None]


def test_a_request_that_was_logged_at_its_end_does_not_end_later(tmp_path):
    line = '::1 - - [02/Jun/2024:12:30:00 +0000] "GET /a HTTP/1.1" 504 1 "-" "-" rt=60.001'
    (record,) = imported(tmp_path, line)[1]

    assert (record["elapsedMs"], record["endedAt"]) == (60_001, None)


def test_an_extended_log_is_read_by_each_of_its_field_lists_and_in_utc(tmp_path):
    text = (
        "#Version: 1.0\n#Date: 2024-06-02 00:00:00\n"
        "#Fields: time cs-method cs-uri-stem cs-uri-query cs(Cookie) sc-status time-taken\n"
        "12:30:00 GET /a page=2 who=hush 200 31\n"
        "#Fields: date time sc-status cs(Authorization) cs-method cs-uri-stem time-taken\n"
        "2024-06-03\t12:30:01\t503\tBasic hush\tPUT\t/b\t0.250\n"
        '2024-06-03 12:30:02 200 "Bearer hush" GET /c 1\n'
    )
    made, records = imported(tmp_path, text, timezone="Asia/Tokyo")

    assert requests(records) == [("GET", "/a?page=2", 200), ("PUT", "/b", 503), ("GET", "/c", 200)]
    assert times(records)[:2] == ["2024-06-02T12:30:00Z", "2024-06-03T12:30:01Z"]
    assert [each["elapsedMs"] for each in records] == [31, 250, 1]
    assert not made.logs and "hush" not in str(records)


FIELDS = "#Fields: date time s-reason cs(Cookie) sc(Set-Cookie) cs(X-Api-Key)\n"


@pytest.mark.parametrize(
    "text",
    [
        FIELDS + "2024-06-02 12:30:00 kept a=hush b=hush hush",
        FIELDS + "2024-06-02 12:30:00 kept a=hush; b=hush c=hush -",
        FIELDS + "2024-06-02 12:30:00 kept a=hush",
        "2024-06-02 12:30:00 GET /kept a=hush;+b=hush;+c=hush 200",
        "2024-06-02\t12:30:00\tGET\t/kept\ta=hush;%20b=hush\t200",
        "2024-06-02 12:30:00 GET /kept .ASPXAUTH=0123456789ABCDEFhush 200",
        "2024-06-02 12:30:00 GET /kept Basic+dXNlcjhush== 200",
        '{"date":"2024-06-02","cs-uri-stem":"/kept","cs(Cookie)":"hush","cs(X-Api-Key)":"hush"}',
        "TimeGenerated,message,csCookie,http_authorization\n2024-06-02 12:30:00,kept,hush,hush",
        "time,message,cs(Cookie),cs(X-Auth-Token)\n2024-06-02 12:30:00,kept,hush,hush",
    ],
)
def test_no_credential_of_an_extended_log_is_kept(tmp_path, text):
    kept = str(imported(tmp_path, text)[1])

    assert "kept" in kept and "hush" not in kept


def har(*entries):
    return json.dumps({"log": {"entries": list(entries)}})


def entry(url="https://www.shop.example/a", status=200, ms=3, kind="xhr", **response):
    return {
        "startedDateTime": "2024-06-02T12:30:00Z",
        "time": ms,
        "_resourceType": kind,
        "request": {"method": "GET", "url": url},
        "response": {"status": status, **response},
    }


@pytest.mark.parametrize(
    ("other", "counts"),
    [
        (entry("https://t.example/b", 0, _error="net::ERR_BLOCKED_BY_CLIENT"), False),
        (entry("https://www.shop.example/track", 0, _error="net::ERR_BLOCKED_BY_CLIENT"), False),
        (entry("https://t.example/b", 0, ms=0), False),
        (entry("https://t.example/b.gif", 503, kind="image"), False),
        (entry("chrome-extension://abc/b", 0, _error="net::ERR_FAILED"), False),
        (entry(status=0, _error="net::ERR_ABORTED"), False),
        (entry(status=0, ms=30_000, _error="net::ERR_ABORTED"), True),
        (entry("https://api.shop.example/b", 0, ms=0), True),
        (entry("https://api.example/b", 0, _error="net::ERR_CONNECTION_REFUSED"), True),
        (entry("https://api.example/b", 503), True),
    ],
)
def test_what_the_browser_stopped_is_no_failure_of_the_application(tmp_path, other, counts):
    made, _ = imported(tmp_path, har(entry(), entry(), other))

    assert (made.observations, made.logs) == ((3, 0) if counts else (2, 1))
    assert bool(made.warnings) != counts


@pytest.mark.parametrize(
    ("text", "body", "warning"),
    [
        ("No pool left", "No pool left", "labelled base64"),
        ('{"ok":false}', {"ok": False}, "labelled base64"),
        ("Down", "Down", "labelled base64"),
        (base64.encodebytes(b"x " * 80).decode(), "x " * 80, ""),
        (base64.b64encode(b"full").decode().rstrip("="), "full", ""),
        (base64.b64encode(b"\x1f\x8b\x08\xff").decode(), None, "UTF-8"),
        (base64.b64encode(b"x" * 20_000).decode(), None, "over 16 KB"),
    ],
    ids=range(7),
)
def test_a_body_labelled_base64_is_kept_or_the_true_cause_is_named(tmp_path, text, body, warning):
    content = {"mimeType": "text/plain", "encoding": "base64", "text": text}
    made, (record,) = imported(tmp_path, har(entry(status=503, content=content)))

    assert record["response"]["body"] == body
    assert warning in "".join(made.warnings) and bool(made.warnings) == bool(warning)


@pytest.mark.parametrize(
    ("table", "time"),
    [
        ("timestamp,message\n45445.5209143519,up", "12:30:07"),
        ("timestamp,message\n45445.52091,up", "12:30:07"),
        ("timestamp,message\n45445.5209172454,up", "12:30:07.250"),
        ("timestamp,message\n45445,up", "00:00:00"),
        ("Time;Level\n45445,5209143519;INFO", "12:30:07"),
        ("date,time,message\n45445,0.5209143519,up", "12:30:07"),
        ("date,time,message\n45445,12:30:07,up", "12:30:07"),
        ("Time (UTC+2),message\n45445.5209143519,up", "10:30:07"),
        ("Time (UTC+2),message\n2024-06-02 12:30:07,up", "10:30:07"),
    ],
)
def test_a_spreadsheets_dates_keep_their_time(tmp_path, table, time):
    assert times(imported(tmp_path, table)[1]) == [f"2024-06-02T{time}Z"]


AT = "2024-06-02T12:30:00Z"
LONG = {
    "plain": lambda text: f"{AT} ERROR {text}\n{AT} INFO next",
    "json": lambda text: f'{{"msg":"{text}","level":"error","time":"{AT}"}}\n{AT} INFO next',
    "csv": lambda text: f'time,level,message\n{AT},error,"{text}"\n{AT},info,next',
    "cri": lambda text: f"{AT} stdout P ERROR {text}\n{AT} stdout F end\n{AT} stdout F next",
}


@pytest.mark.parametrize(
    ("kind", "size"), [*((kind, 2 * MB) for kind in LONG), ("plain", 9 * MB), ("csv", 9 * MB)]
)
def test_a_line_over_the_limit_is_cut_and_the_rest_is_imported(tmp_path, kind, size):
    made, (long, after) = imported(tmp_path, LONG[kind]("é" * size))

    assert long["message"].endswith("é [line truncated]")
    assert MB - 4 < len(long["message"].encode()) <= MB
    assert (long["timestamp"], long["level"]) == (AT, "error") and "next" in after["message"]
    assert "1 record over 1 MB cut" in made.warnings[0]


def test_a_cut_leaves_no_part_of_a_secret(tmp_path):
    line = "x" * (MB - 40) + " postgres://me:hush" + "h" * 100 + "@db " + "x" * 1000

    assert "hush" not in imported(tmp_path, line)[1][0]["message"]


def test_a_trace_over_the_limit_loses_no_line(tmp_path):
    frames = [f"\tat a.B.c{number}({'x' * 1000}.java:1)" for number in range(1500)]
    text = "\n".join([f"{AT} ERROR no", *frames])

    assert "\n".join(each["message"] for each in imported(tmp_path, text)[1]) == text
