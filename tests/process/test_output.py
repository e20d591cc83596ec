import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentlab.core.redaction import REDACTED, Redactor
from agentlab.process.output import OutputBuffer, last_error_line, quotable

LIMIT = 64


def saved(content, secrets=(), *, chunk=7, limit=LIMIT):
    kept = OutputBuffer(limit)
    for start in range(0, len(content), chunk):
        kept.add(content[start : start + chunk])
    return kept.saved(Redactor(secrets))


@given(st.text("abc\n", max_size=3 * LIMIT), st.integers(1, 100))
def test_both_ends_are_kept_and_every_other_byte_is_counted(text, chunk):
    output, over = saved(text.encode(), chunk=chunk), max(0, len(text) - LIMIT)

    assert (output.bytes, output.omitted_bytes) == (len(text), over)
    assert output.text == (f"{text[:32]}\n[{over} bytes left out]\n{text[-32:]}" if over else text)


@given(st.text("QXZ§€🔑", min_size=6, max_size=12), st.sampled_from([0, 1, 40, 9_000]))
def test_no_part_of_a_secret_is_kept_wherever_a_cut_falls(secret, more):
    for near in range(LIMIT):
        for before, after in ((near, more + 32), (more + 32, near)):
            content = ("." * before + secret + "." * after).encode()

            assert not set(saved(content, [secret], chunk=4_000).text) & {*secret, "\ufffd"}


def test_a_bearer_token_that_begins_before_the_tail_is_hidden():
    output = saved(b"." * 100 + b" Bearer " + b"Q" * 40 + b" done")

    assert output.text.endswith(f"left out]\n{REDACTED} done")


def test_bytes_that_are_not_text_are_marked():
    assert saved(b"caf\xe9\0").text == "caf\ufffd\0"


@pytest.mark.parametrize(
    ("printed", "quoted"),
    [
        ("", ""),
        ("Error: retrying\r\nOut of ideas\r\n\n", "Out of ideas"),
        ("OSError: no '/home/an n/my agent/a.md'", "OSError: no 'a.md'"),
        ("404 from http://127.0.0.1/v1/chat", "404 from http://127.0.0.1/v1/chat"),
        (
            "  throw err;\nError: no /srv/a/b.js\n    at Error (a.js:1) {\n}\n\nNode.js v20.1.0\n",
            "Error: no b.js",
        ),
        ("java.io.IOException: shut\n\tat Main.main(Main.java:3)", "java.io.IOException: shut"),
        ("Usage:\n  agent TASK", "agent TASK"),
        ("x" * 301, "x" * 300 + "…"),
    ],
    ids=lambda text: text[:12],
)
def test_a_crash_is_quoted_by_its_cause_and_without_folders(printed, quoted):
    assert quotable(last_error_line(printed)) == quoted
