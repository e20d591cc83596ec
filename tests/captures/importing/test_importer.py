import gzip
import random

import pytest

from agentlab.captures.importing import entries as limits
from agentlab.captures.importing import files as unpacking
from agentlab.captures.importing.entries import Options
from agentlab.captures.importing.files import sources_at
from agentlab.captures.importing.importer import import_capture
from agentlab.core.errors import BadInput
from tests.support.importing import imported, records_of

LOG = "2025-03-14 09:26:53 ERROR café\n  closed\n2025-03-14 09:26:54 INFO up\n"
HAR = '{"log": {"entries": [{"startedDateTime": "2025-03-14T09:26:53Z", "time": 1}]}}'
LINES = [
    "2025-03-14 09:26:53,589 ERROR @@",
    "Mar 14 09:26:53 box cron[1]: @@",
    "9999-12-31T23:59:59-05:00 @@",
    "   at @@(A.java:1)",
    "Traceback (most recent call last): @@",
    "panic: @@",
    "@@",
    "web-1 | @@",
    "2025-03-14T09:26:53Z stdout P @@",
    "2025-03-14T09:26:53Z stdout F @@",
    '{"log":"@@","stream":"stderr","time":"2025-03-14T09:26:53Z"}',
    '{"time":1741944413,"level":30,"msg":"@@"}',
    '{"cut":"@@',
    '{"resourceLogs":[{"scopeLogs":[{"logRecords":[{"body":{"stringValue":"@@"}}]}]}]}',
    'level=info msg="@@"',
    '::1 - - [14/Mar/2025:09:26:53 +0000] "GET /@@ HTTP/1.1" 200 1',
    "",
]


@pytest.mark.parametrize(
    "saved",
    [
        *(LOG.encode(each) for each in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "latin-1")),
        *(LOG.replace("\n", ending) for ending in ("\r\n", "\r")),
        b"\0" * 5000 + LOG.encode(),
        gzip.compress(LOG.encode("utf-16"), mtime=0),
    ],
    ids=range(9),
)
def test_a_file_as_people_save_it_gives_the_clean_files_records(tmp_path, saved):
    assert imported(tmp_path, saved)[1] == imported(tmp_path, LOG)[1]


@pytest.mark.parametrize(
    ("encoding", "warning"),
    [("cp1252", "Windows-1252"), ("utf-16-le", "save it as UTF-8"), ("utf-32", "save it as UTF-8")],
)
def test_text_that_may_have_been_misread_has_a_warning(tmp_path, encoding, warning):
    made, _ = imported(tmp_path, LOG.encode(encoding))

    assert any(warning in each for each in made.warnings)


def test_utf_16_that_stops_within_a_character_keeps_what_came_before(tmp_path):
    _, records = imported(tmp_path, LOG.encode("utf-16")[:-1])

    assert records[0] == imported(tmp_path, LOG)[1][0]
    assert records[1]["message"].endswith("INFO up\N{REPLACEMENT CHARACTER}")


def test_a_folder_is_read_oldest_rotation_first_and_its_path_is_not_kept(tmp_path):
    (logs := tmp_path / "logs").mkdir()
    files = {"a.log": b"new", "a.log.2.gz": gzip.compress(b"mid"), "a.log.10": b"old"}
    for name, content in {**files, "b.log": b"", "wtmp": bytes(range(32))}.items():
        (logs / name).write_bytes(content)

    made = import_capture(tmp_path, sources_at([logs]), Options())

    found = [(r["service"], r["message"]) for r in records_of(tmp_path, made.capture_id)]
    assert found == [("a", "old"), ("a", "mid"), ("a", "new")]
    assert sum("Skipped" in warning for warning in made.warnings) == 2
    assert str(tmp_path) not in (tmp_path / made.capture_id / "manifest.json").read_text()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (" \n", "empty"),
        (random.Random(0).randbytes(4000), "binary"),
        (gzip.compress(LOG.encode())[:-9], "cut short"),
        (HAR[:-5], "JSON is broken"),
        ('time,message,level\n1741944413,"' + "x\n" * limits.MAX_RECORD_BYTES, "never closes"),
        ('{"a":' * 101 + "1" + "}" * 101, "100 deep"),
        ("[" * 5000, "100 deep"),
        (HAR.replace("1}", f'"{"x" * 600_000}"}}'), "200 MB"),
        (gzip.compress(b"x" * 5_000_000), "2 GB"),
        (gzip.compress((b" " * 999 + b"\n") * 5000), "2 GB"),
    ],
    ids=range(10),
)
def test_a_refusal_names_its_cause_and_leaves_nothing(tmp_path, monkeypatch, content, cause):
    monkeypatch.setattr(limits, "MAX_DOCUMENT_BYTES", 300_000)
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 4_000_000)

    with pytest.raises(BadInput, match=cause):
        imported(tmp_path, content)

    assert not list(tmp_path.iterdir())


def test_every_line_of_a_mixture_is_in_the_capture_once(tmp_path, monkeypatch):
    for seed in range(40):
        rng = random.Random(seed)
        monkeypatch.setattr(unpacking, "CHUNK", rng.choice([17, 300, 1 << 18]))
        lines = [rng.choice(LINES).replace("@@", f"mark{n}x") for n in range(40)]

        kept = str(imported(tmp_path, "\n".join(lines))[1])

        assert [kept.count(f"mark{n}x") for n in range(40)] == list(map(bool, lines)), seed


def test_any_bytes_give_a_valid_capture_or_a_refusal_that_leaves_nothing(tmp_path):
    accepted = 0
    for seed in range(120):
        rng, captures = random.Random(seed), tmp_path / str(seed)
        samples = [*LINES, HAR, 'time,message\n1741944413,"a"', "03/14/25 1:00 PM x"]
        content = bytearray("\n".join(rng.choices(samples, k=rng.randint(1, 5))).encode())
        for _ in range(rng.randint(0, 6)):
            at = rng.randint(0, len(content))
            noise = rng.choice([rng.randbytes(3), b"\\ud800", b"[]", b"1e999", b'"', b"99", b""])
            content[at : at + rng.randint(0, 4)] = noise
        try:
            imported(captures, rng.choice([bytes, bytes, gzip.compress])(content))
            accepted += 1
        except BadInput as refusal:
            assert refusal.next_step and not list(captures.iterdir()), seed
    assert 60 < accepted < 120
