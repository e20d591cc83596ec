"""One request against servers that drip, hang up, echo secrets or say too much."""

import socket
import threading
import time
from contextlib import contextmanager, suppress

from agentlab.core.redaction import Redactor
from agentlab.stacks.observe import MAX_BODY_BYTES, observe

SECRET = "s3cr3t-0123456789-abcdefghij"
OK = b"HTTP/1.1 200 OK\r\nSet-Cookie: visit=crumb\r\nContent-Type: text/plain\r\n\r\n"


@contextmanager
def server(chunks):
    def answer():
        with suppress(OSError), listener.accept()[0] as connection:
            connection.recv(65536)
            for chunk in chunks:
                connection.sendall(chunk)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


def ask(chunks, seconds=30):
    with server(chunks) as url:
        return get(url, seconds)


def get(url, seconds=30):
    redactor = Redactor([SECRET])
    return observe("http-0001", url, "/x", bearer=SECRET, seconds=seconds, redactor=redactor)


def test_a_dripping_body_cannot_stretch_the_deadline():
    def drip():
        yield OK
        for _ in range(500):
            time.sleep(0.02)
            yield b"."

    seen = ask(drip(), seconds=0.3)

    assert (seen.outcome, seen.response, seen.deadline_ms) == ("timeout", None, 300)


def test_hanging_up_or_breaking_off_is_a_network_error_with_no_status():
    for chunks in ([], [b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf"]):
        seen = ask(chunks)
        assert (seen.outcome, seen.response) == ("network_error", None)


def test_a_refused_connection_keeps_its_code():
    with server([]) as url:
        get(url)

    assert get(url).error.code == "ECONNREFUSED"


def test_an_endless_body_is_bounded_and_a_secret_at_the_cut_does_not_leak():
    start = OK + b"." * (MAX_BODY_BYTES - 20) + SECRET.encode()

    def endless():
        yield start
        while True:
            yield b"." * 4096

    response = ask(endless()).response

    assert (response.body_truncated, response.body_bytes) == (True, MAX_BODY_BYTES)
    assert response.body.lstrip(".") == "[REDACTED]"


def test_a_body_of_exactly_the_limit_is_whole():
    assert ask([OK + b"." * MAX_BODY_BYTES]).response.body_truncated is False


def test_cookies_and_request_headers_are_not_kept():
    seen = ask([OK + b'{"you": "\\u0073%s"}' % SECRET[1:].encode()])

    assert seen.authenticated
    assert seen.response.headers == {"content-type": "text/plain"}
    assert seen.response.body == {"you": "[REDACTED]"}


def test_json_that_a_capture_could_not_hold_is_kept_as_text():
    for body in (b'{"a": NaN}', b'{"a": 1, "a": 2}', b"[" * 99 + b"]" * 99):
        response = ask([OK + body]).response
        assert (response.body_format, response.body) == ("text", body.decode())


def test_proxy_variables_are_ignored(monkeypatch):
    with server([OK + b"proxy"]) as proxy:
        for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(name, proxy)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)

        assert ask([OK + b"direct"]).response.body == "direct"
