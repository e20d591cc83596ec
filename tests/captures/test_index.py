import io
import pickle
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentlab.captures import folder, index, scan
from agentlab.captures.folder import verify_folder
from agentlab.captures.index import Filter, Index
from agentlab.captures.library import Library
from agentlab.core.canonical import compact
from agentlab.core.errors import BadInput
from tests.support.captures import at, log, outage, write_capture

times = st.none() | st.integers(-3, 6) | st.sampled_from([-(10**20), 10**20])
texts = st.text("ab", max_size=3).map(str.encode)
bounds = st.none() | st.integers(-4, 7)


@settings(max_examples=300)
@given(
    st.lists(st.tuples(times, st.sampled_from("xyz"), texts), max_size=30),
    st.tuples(st.sets(st.sampled_from("xyz")), texts, bounds, bounds),
    st.integers(0, 12),
)
def test_a_filter_selects_exactly_what_looking_at_each_record_would(records, asked, start):
    (groups, text, since, until), made = asked, Index()
    with patch.object(index, "_BLOCK", 3):
        for position, record in enumerate(records):
            made.add(f"id-{position}", position, b"line", *record)

    def passes(at, group, written):
        after = since is None or (at is not None and at >= since)
        before = until is None or (at is not None and at <= until)
        return group in groups and text in written and after and before

    wanted = [at for at, record in enumerate(records) if at >= start and passes(*record)]
    assert list(made.select(Filter(groups.__contains__, text, since, until), start)) == wanted
    assert [made.position_of(each.id) for each in made] == list(range(len(records)))
    assert made.position_of("id-none") is None


@pytest.fixture
def indexed(tmp_path, monkeypatch):
    """A capture's folder, and the file in which its index has been kept."""
    monkeypatch.setattr(folder, "MIN_BYTES_TO_SAVE_INDEX", 0)
    made = write_capture(tmp_path, [*outage(), log("Again")])
    verify_folder(made, tmp_path / "indexes")
    [kept] = (tmp_path / "indexes").iterdir()
    return made, kept


def test_a_kept_index_spares_reading_the_records_again(indexed):
    made, kept = indexed
    fresh = verify_folder(made)

    with patch.object(folder, "index_evidence", side_effect=AssertionError):
        again = verify_folder(made, kept.parent)

    assert list(again.read(again.logs)) == list(fresh.read(fresh.logs))
    assert again.record("http-0002")["response"]["status"] == 503
    assert (again.pins, again.failed_until) == (fresh.pins, fresh.failed_until)


def test_a_kept_index_does_not_vouch_for_changed_evidence(indexed):
    made, kept = indexed
    evidence = made / "evidence.jsonl"
    evidence.write_text(evidence.read_text().replace("Again", "Never"))

    with pytest.raises(BadInput, match="does not match its hash"):
        verify_folder(made, kept.parent)


class Printing:
    def __reduce__(self):
        return print, ("it ran",)


@pytest.mark.parametrize("content", [b"", b"junk", pickle.dumps([]), pickle.dumps(Printing())])
def test_a_damaged_index_runs_nothing_and_is_made_again(indexed, content, capsys):
    made, kept = indexed
    kept.write_bytes(content)

    assert len(verify_folder(made, kept.parent).logs) == 2
    assert kept.read_bytes() != content
    assert capsys.readouterr().out == ""


def test_a_list_only_hashes_a_large_capture_that_gives_its_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "MIN_BYTES_TO_SAVE_INDEX", 0)
    good, miscounted = (write_capture(tmp_path, logs=count) for count in (1, 2))
    library = Library(tmp_path)

    with patch.object(folder, "index_evidence", side_effect=AssertionError):
        listed = library.summary(good.name)
    (good / "evidence.jsonl").write_text("")

    assert (listed.available, listed.logs, listed.observations) == (True, 1, 4)
    assert not library.summary(good.name).available
    with pytest.raises(BadInput, match="its counts"):
        library.open(miscounted.name)


@settings(max_examples=400)
@given(
    st.lists(st.sampled_from('a"\\\0é\ud800}'), max_size=4).map("".join),
    st.sampled_from([None, at(0), "2026-02-30T00:00:00Z", "soon"]),
    st.integers(0, 140),
    st.sampled_from([b"", b"", b'"', b"\\", b" ", b"}", b"\x01", b"\xc3\xa9", b',"level":"x"']),
)
def test_the_quick_way_to_read_a_line_agrees_with_the_thorough_one(message, time, place, damage):
    record = {"kind": "log", "id": "a", "service": "s", "stream": None, "timestamp": time}
    whole = compact({**record, "level": "info", "message": message})
    line, quick = whole[:place] + damage + whole[place:] + b"\n", []

    scan.scan_evidence(io.BytesIO(line), lambda found, *_: quick.append(found))

    try:
        assert quick == [scan.read_record(line)]
    except ValueError:
        assert quick == []
