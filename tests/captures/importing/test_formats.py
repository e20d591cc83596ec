# ruff: noqa: E501
import json

import pytest

from agentlab.core.errors import BadInput
from tests.support.importing import imported

AT = "2025-03-14T09:26:53"
PYTHON = 'Traceback (most recent call last):\n  File "a.py", line 1, in f\n    g()\nKeyError: 7'
JAVA = "java.io.IOException: no\n\tat a.B.c(B.java:1)\nCaused by: a.Bad: x\n\t... 3 more"
ZAP = "example.com/a/b.(*C).d\n\t/a/b.go:9\nmain.main\n\t/a.go:1"
RUBY = "/a.rb:1:in 'f': no (IOError)\n\tfrom /b.rb:3:in 'g'"
WORDY = "a.BadSqlException: \n### No such table\n\n### In a.xml\n\tat a.B.c(B.java:1)"
NODE = "Error: refused\n    at f (a.js:1:2) {\n  code: 7\n}"
CHAINED = (
    f"{PYTHON}\nwhile asking\n\nThe above exception was the direct cause\n\n{PYTHON}\n[SQL: x]"
)
GO = "panic: no\n\ngoroutine 1 [running]:\nmain.main()\n\t/a.go:9 +0x6f\nexit status 2"


@pytest.mark.parametrize(
    ("line", "fraction", "level", "service"),
    [
        ("2025-03-14 09:26:53,589 - shop - WARNING - slow", ".589", "warn", "api"),
        ("2025-03-14T10:26:53.50+01:00 ERROR no", ".50", "error", "api"),
        ("2025-03-14 10:26:53.589 CET [7] FATAL:  no", ".589", "fatal", "api"),
        ("[2025-03-14 09:26:53 +0000] [7] [INFO] up", "", "info", "api"),
        ("2025/03/14 09:26:53 [error] 7#7: no", "", "error", "api"),
        ("ERROR [2025-03-14 09:26:53,589] no", ".589", "error", "api"),
        ("14-Mar-2025 09:26:53.589 SEVERE [main] no", ".589", "error", "api"),
        ("Mar 14, 2025 9:26:53 AM a.B c", "", None, "api"),
        ("[Fri Mar 14 09:26:53.589793 2025] [core:error] [pid 7] no", ".589793", "error", "api"),
        ("Mar 14 09:26:53 box sshd[7]: error: no", "", "error", "sshd"),
        ("<11>1 2025-03-14T09:26:53Z box cart 7 - - no", "", "error", "cart"),
        ("E0314 09:26:53.589793 7 a.go:1] no", ".589793", "error", "api"),
        ("03/14/2025 09:26:53 INFO up", "", "info", "api"),
        ("2025-03-14 09:26:53,589:WARN:slow", ".589", "warn", "api"),
        (f"{AT}.589Z\terror\ta/b.go:1\tno", ".589", "error", "api"),
        ("2025-03-14 09:26:53,589|shop|ERROR|no", ".589", "error", "api"),
        ("[2025-03-14 09:26:53,589: WARNING/Worker-1] slow", ".589", "warn", "api"),
        ("shop - 2025-03-14 09:26:53,589 - ERROR - no", ".589", "error", "api"),
        (f"[ERROR]\t{AT}.589Z\t7f\tno", ".589", "error", "api"),
        ("[14-Mar-2025 09:26:53 UTC] PHP Warning:  slow", "", "warn", "api"),
        ("2025-03-14 09:26:53 UTC:db(5):u@a:[7]:ERROR:  no\n2025-03-14 09:26:53 UTC:db(5):u@a:[7]:HINT:  x", "", "error", "api"),
        ("a-api.log.1 2025-03-14 09:26:53.589 7 INFO up", ".589", "info", "api"),
        ("250314 092653 7 INFO up", "", "info", "api"),
        ("03-14 09:26:53.589  7  8 I Tag: up", ".589", None, "api"),
        ("10.0.0.1:80 [14/Mar/2025:09:26:53.589] in a/b 200", ".589", None, "api"),
        ("Mar 14 09:26:53 box launchd[1] (a.b[7]): up", "", None, "launchd"),
        (f"{AT}.589793238Z db-1  | WARN slow", ".589793238", "warn", "db-1"),
        (f'level=info dry msg="a b" ts={AT}Z', "", "info", "api"),
        ('{"timestamp":{"seconds":1741944413,"nanos":5},"level":"ERROR+2"}', ".000000005", "error", "api"),
        (f'{{"time":"{AT}Z","level":40,"levelname":"ERROR"}}', "", "error", "api"),
        ('{"events":[{"timestamp":1741944413589,"message":"WARN slow"}]}', ".589", "warn", "api"),
        (f'{{"took":1,"timed_out":false,"hits":{{"hits":[{{"_source":{{"time":"{AT}Z"}}}}]}}}}', "", None, "api"),
        ('{"status":"success","data":{"resultType":"streams","result":[{"stream":{"app":"cart"},"values":[["1741944413589793238","WARN slow"]]}]}}', ".589793238", "warn", "cart"),
        ('TimeGenerated [UTC],Message,AppRoleName\n"3/14/2025, 9:26:53 AM",up,cart', "", None, "cart"),
        ("1741944413589 up", ".589", None, "api"),
        ('{"ts":1741944413.589793238,"level":"warn","service":"cart"}', ".589793238", "warn", "cart"),
        ('{"time":1741944413589,"level":50,"msg":"no"}', ".589", "error", "api"),
        (f'[\n {{"@timestamp":"{AT}Z",\n"log":{{"level":"info"}}}}\n]', "", "info", "api"),
        (f'ts={AT}Z lvl=eror msg="a b" app=cart', "", "error", "cart"),
        (f"db-1  | {AT}.589793238Z \x1b[31mERROR\x1b[0m no", ".589793238", "error", "db-1"),
        ('{"__REALTIME_TIMESTAMP":"1741944413589793","PRIORITY":"4","_COMM":"cron","MESSAGE":[104]}', ".589793", "warn", "cron"),
        ('{"resourceLogs":[{"scopeLogs":[{"logRecords":[{"timeUnixNano":"0","observedTimeUnixNano":"1741944413589793238","severityNumber":17}]}]}]}', ".589793238", "error", "api"),
        (f'Date,Host,Service,Content\n{AT}Z,h,cart,"ERROR a,\nb"', "", "error", "cart"),
        ("Export\n\ntimestamp;message\n1741944413589;WARN slow\n;\n", ".589", "warn", "api"),
        (f'"_raw","_time"\n"INFO up","{AT}.589+0000"', ".589", "info", "api"),
        ('"@timestamp","log.level",message\n"Mar 14, 2025 @ 09:26:53.589",warn,x', ".589", "warn", "api"),
    ],
)  # fmt: skip
def test_each_format_gives_its_time_level_and_service(tmp_path, line, fraction, level, service):
    _, (record,) = imported(tmp_path, line, year=2025)

    assert record["timestamp"] == f"{AT}{fraction}Z"
    assert (record.get("level"), record["id"]) == (level, f"log-{service}-0001")


@pytest.mark.parametrize("prefix", ["", "web-1  | ", f"{AT}.000000001Z ", f"{AT}Z stderr F "])
@pytest.mark.parametrize(
    "trace",
    [PYTHON, JAVA, ZAP, RUBY, WORDY, NODE, CHAINED],
    ids=["python", "java", "zap", "ruby", "wordy", "node", "chained"],
)
def test_a_trace_joins_its_record_inside_any_wrapper(tmp_path, prefix, trace):
    wanted = [f"{AT}Z ERROR no\n{trace}", "stray words", GO, f"{AT}Z INFO up"]
    text = "".join(f"{prefix}{line}\n" for line in "\n".join(wanted).split("\n"))

    assert [each["message"] for each in imported(tmp_path, text)[1]] == wanted


def test_headers_in_a_json_record_are_dropped_with_a_warning(tmp_path):
    made, (record,) = imported(tmp_path, '{"req":{"url":"/a","headers":{"x-a":"hush"}}}')

    assert record["message"] == '{"req": {"url": "/a", "headers": "[REDACTED]"}}'
    assert "were dropped" in made.warnings[0]


def test_headers_in_a_column_or_an_attribute_are_dropped(tmp_path):
    attribute = {"key": "http.request.header.x_a", "value": {"stringValue": "hush"}}
    otlp = {"resourceLogs": [{"scopeLogs": [{"logRecords": [{"attributes": [attribute]}]}]}]}

    for text in (f"time,message,Cookie\n{AT}Z,up,hush", json.dumps(otlp)):
        assert imported(tmp_path, text)[1][0]["message"].endswith("=[REDACTED]")


def test_a_quote_that_never_closes_is_warned_of(tmp_path):
    made, _ = imported(tmp_path, f'time,message,host\n{AT}Z,"cut,a\n{AT}Z,up,a')

    assert "quote" in made.warnings[0]


def test_the_lines_under_a_dotnet_heading_join_it(tmp_path):
    wanted = ["info: A.B[14]\n      Listening", "fail: A.B[0]\n      No"]
    _, records = imported(tmp_path, "\n".join(wanted))

    assert [(r["message"], r["level"]) for r in records] == list(
        zip(wanted, ["info", "error"], strict=True)
    )


@pytest.mark.parametrize(
    "shape",
    [
        '::1 - [::1] - - [{}] "GET /a HTTP/1.1" 502 0',
        '::1 - - [{}] "GET /a"b HTTP/1.1" 502 0 "-" "x"',
        '::1 - - [{}] "GET /a HTTP/1.1" 502',
    ],
)
def test_an_irregular_access_line_is_still_a_request(tmp_path, shape):
    _, (record,) = imported(tmp_path, shape.format("14/Mar/2025:09:26:53 +0000"))

    assert record["response"]["status"] == 502


def test_what_only_resembles_a_secret_stays(tmp_path):
    text = "http://h:80/a@b\nPWD=/srv\nmax_tokens=5\nresponse headers: {a: b}\n--token is required"

    assert [r["message"] for r in imported(tmp_path, text)[1]] == text.split("\n")


def test_an_empty_line_in_a_wrapper_is_a_record(tmp_path):
    _, records = imported(tmp_path, "web-1 | a\nweb-1 |\n\nweb-1 | b")

    assert [each["message"] for each in records] == ["a", "", "b"]


def test_partial_lines_join_within_their_stream(tmp_path):
    text = f"{AT}Z stdout P a\n{AT}Z stderr F x\n{AT}Z stdout F b\n{AT}Z stdout P cut"

    assert [each["message"] for each in imported(tmp_path, text)[1]] == ["x", "ab", "cut"]


def test_day_and_month_are_settled_by_the_file_or_the_user_and_never_guessed(tmp_path):
    line = "03/04/2025 10:00:00 up\n"
    with pytest.raises(BadInput, match="--date-order dmy or --date-order mdy"):
        imported(tmp_path, line)

    assert imported(tmp_path, line, date_order="mdy")[1][0]["timestamp"].startswith("2025-03-04")
    settled = imported(tmp_path, f"{line}13/04/2025 10:00:00 up")[1]
    assert settled[0]["timestamp"].startswith("2025-04-03")


def test_a_missing_zone_and_year_are_warned_of_until_they_are_given(tmp_path):
    text = "Dec 31 23:59:59 box a: x\nJan  1 01:00:00 box a: y"
    assumed = " ".join(imported(tmp_path, text)[0].warnings)
    made, records = imported(tmp_path, text, year=2024, timezone="Europe/Berlin")

    assert "--year" in assumed and "--timezone" in assumed and not made.warnings
    assert [r["timestamp"] for r in records] == ["2024-12-31T22:59:59Z", "2025-01-01T00:00:00Z"]


def test_requests_keep_their_outcome_and_lose_their_headers(tmp_path):
    headers = [{"name": "Set-Cookie", "value": "hush"}, {"name": "Authorization", "value": "hush"}]
    request = {"method": "GET", "url": "https://u:hush@h/a?token=hush", "headers": headers}
    entries = [
        {"startedDateTime": f"{AT}Z", "time": 5, "request": request, "response": response}
        for response in (
            {"status": 503, "headers": headers, "content": {"text": '{"secret":"hush"}'}},
            {"status": 0, "_error": "net::ERR_TIMED_OUT"},
        )
    ]
    access = '\n::1 - - [14/Mar/2025:10:26:53 +0100] "GET /b HTTP/1.1" 500 7 "hush" "hush"'
    _, records = imported(tmp_path, json.dumps({"log": {"entries": entries}}, indent=1) + access)

    assert "hush" not in str(records)
    assert [(r["path"], r["outcome"], r["startedAt"]) for r in records] == [
        ("/a?token=[REDACTED]", "response", f"{AT}Z"),
        ("/a?token=[REDACTED]", "timeout", f"{AT}Z"),
        ("/b", "response", f"{AT}Z"),
    ]


@pytest.mark.parametrize(
    "line",
    [
        "postgres://u:hush@db/x",
        "amqp://u:a/hush@db/x",
        "u:hush@tcp(db:3306)/x",
        "postgres:\\/\\/u:hush@db",
        "https://hush0123456789abcdefgh@git.test/a",
        "/in?next=%2Fa%3Ftoken%3Dhush",
        "mysql --password hush",
        "curl -u me:hush h",
        "ALTER USER a PASSWORD 'hush'",
        "STRIPE_KEY=hush",
        '{"token":["hush"]}',
        "sent headers={'X-A': 'hush'}",
        "Authorization: Basic hush",
        "sent Bearer hush",
        'DB_PASSWORD="a hush"',
        "X-Api-Key: 1234hush",
        "Cookie: a=b; c=hush",
        '{"msg":"{\\"api_key\\":\\"hush\\"}"}',
        "-----BEGIN PRIVATE KEY-----\nhush\n-----END PRIVATE KEY-----",
        "customer C-7hush",
    ],
)
def test_secrets_reach_no_file(tmp_path, line):
    made, records = imported(tmp_path, f"invalid token: expired\n{line}", redact=[r"(C)-\w+"])

    assert records[0]["message"] == "invalid token: expired"
    assert sum(made.redactions.values()) == 1
    assert not any(b"hush" in file.read_bytes() for file in tmp_path.glob("*/*"))
