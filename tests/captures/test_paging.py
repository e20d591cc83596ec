import os

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agentlab.captures import folder as folders
from agentlab.captures.library import Library
from agentlab.captures.paging import MAX_PAGE_BYTES
from agentlab.core.canonical import compact
from agentlab.core.errors import BadInput
from agentlab.worlds.recording.tools import tools
from tests.support.captures import log, numbered, ready, request, write_capture


def readers(root, records):
    """The log tool and the observation tool, on a new capture."""
    name = write_capture(root, records).name

    def reader(tool):
        return lambda **query: tool.handler(tool.input.model_validate(query)).model_dump()

    return [reader(tool) for tool in tools("daily", lambda: Library(root).open(name))[:2]]


def all_pages(read, **query):
    pages = [read(**query)]
    while cursor := pages[-1]["nextCursor"]:
        pages.append(read(**query, cursor=cursor))
    return pages


texts = st.builds(
    lambda word, filler, size: word + filler * (size // (len(compact(filler)) - 2)),
    st.sampled_from(["", "ERROR ", "error "]),
    st.sampled_from(["x", '"', "\0", "é", "😀", "\ud800"]),
    st.sampled_from([0, 20_000, 33_000, 70_000]) | st.integers(64_800, 65_600),
)
records = st.builds(log, texts, st.sampled_from(["api", "gateway"])) | st.builds(
    request, st.just(0), st.just(500), texts, path=st.sampled_from(["/feed", "/feed/2"])
)


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(records, min_size=4, max_size=16),
    st.sampled_from([1, 2, 3, 50]),
    st.sampled_from([None, "api"]),
    st.sampled_from([None, "Error"]),
    st.sampled_from([None, "/feed"]),
)
def test_pages_hold_every_record_once_in_order_whole_and_within_the_size(
    tmp_path, written, limit, service, text, path
):
    logs, observations = readers(tmp_path, written)
    lines = [
        each
        for each in numbered(written)
        if each["kind"] == "log"
        and service in (None, each["service"])
        and (text is None or "error" in each["message"].lower())
    ]
    seen = [each for each in numbered(written) if "path" in each and path in (None, each["path"])]

    for field, wanted, pages in (
        ("logs", lines, all_pages(logs, limit=limit, service=service, messageContains=text)),
        ("observations", seen, all_pages(observations, limit=limit, path=path)),
    ):
        listed = [stub for page in pages for stub in page["oversized"]]
        large = [each for each in wanted if each["id"] in {stub["id"] for stub in listed}]
        assert listed == [{"id": each["id"], "bytes": len(compact(each))} for each in large]
        assert all(stub["bytes"] > MAX_PAGE_BYTES - 300 for stub in listed)
        delivered = [record for page in pages for record in page[field]]
        assert delivered == [each for each in wanted if each not in large]
        for page in pages:
            assert len(compact(page)) <= MAX_PAGE_BYTES
            assert bool(wanted) <= len(page[field]) + len(page["oversized"]) <= limit


def test_pages_hold_50_lines_or_20_requests_unless_asked(tmp_path):
    logs, observations = readers(tmp_path, [log("line"), ready(0)] * 100)

    assert [len(page["logs"]) for page in all_pages(logs)] == [50] * 2
    assert [len(page["logs"]) for page in all_pages(logs, limit=100)] == [100]
    assert [len(page["observations"]) for page in all_pages(observations)] == [20] * 5
    assert [len(page["observations"]) for page in all_pages(observations, limit=50)] == [50] * 2


@pytest.mark.parametrize(("text", "found"), [("STRASSE", 1), ("%", 1), (".*", 0), ("_", 0)])
def test_a_filter_is_plain_text_in_any_letter_case(tmp_path, text, found):
    logs, _ = readers(tmp_path, [log("Straße is 100% full"), log("other")])

    assert len(logs(messageContains=text)["logs"]) == found


def test_a_cursor_is_bound_to_its_capture_tool_and_filters_but_not_its_limit(tmp_path):
    written = [log("line"), ready(0)] * 4
    (logs, observations), (twin_logs, _) = readers(tmp_path, written), readers(tmp_path, written)
    cursor = logs(limit=1)["nextCursor"]

    assert logs(cursor=cursor) == logs(cursor=cursor, limit=3)
    for read, query in [
        (twin_logs, {}),
        (observations, {}),
        (observations, {"cursor": observations(limit=1, path="/feed")["nextCursor"]}),
        (logs, {"service": "api"}),
        (logs, {"messageContains": "line"}),
        (logs, {"cursor": f"2{cursor[1:]}"}),
        (logs, {"cursor": f"0{cursor}"}),
        (logs, {"cursor": "9" * 5000}),
    ]:
        with pytest.raises(BadInput) as refused:
            read(**{"cursor": cursor, **query})
        assert refused.value.code == "invalid_cursor"


def test_a_page_reads_only_its_own_records(tmp_path, monkeypatch):
    logs, _ = readers(tmp_path, [log(f"line {number}") for number in range(500)])
    cursor = logs()["nextCursor"]
    lengths, pread = [], os.pread
    monkeypatch.setattr(folders, "index_evidence", lambda *_: pytest.fail("It was read again."))
    monkeypatch.setattr(os, "pread", lambda *where: lengths.append(where[1]) or pread(*where))

    page = logs(cursor=cursor, limit=3)

    assert lengths == [len(compact(record)) + len("\n") for record in page["logs"]]
    assert len(lengths) == 3
