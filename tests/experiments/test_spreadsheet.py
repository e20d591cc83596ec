from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agentlab.core.errors import BadInput
from agentlab.experiments.external import reading

HEADER = "case,agent,passed\n"
CLEAN = HEADER + "café,old,1\ncafé,new,0\ncafé,new,\n"


def read(content):
    path = Path("results.csv")
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    agents, attempts = reading.read_attempts([path])
    return agents, [(a.case, a.agent, a.repeat, a.passed) for a in attempts]


SAVED = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "decimal commas": "case;agent;passed\ncafé;old;1,0\ncafé;new;0,00\ncafé;new;\n",
    "scientific": CLEAN.replace(",1", ",1.00E+00").replace(",0", ",0E+00"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": 'Results, "May\n\n' + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n,,\n\n"),
    "spaces": CLEAN.replace(",", " ,\u00a0"),
    "decomposed accent": CLEAN.replace("é", "e\u0301", 1),
    "other columns": 'Passed,note,AGENT,Case\nTRUE,"a,\nb",old,café\nFail,,new,café\n,,new,café',
    "joined files": HEADER + "café,old,yes\n\ufeffagent,case,passed\nnew,café,no\nnew,café\n",
    "same versions": "case,agent,passed,evaluator\ncafé,old,1.0,v1\ncafé,new,0.0,v1\ncafé,new,,",
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_file_reads_the_same_however_it_was_saved(content):
    rows = [("café", "old", 0, True), ("café", "new", 0, False), ("café", "new", 1, None)]
    assert read(content) == (["old", "new"], rows)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no column named `case` or `agent` or `passed`"),
        ("case,agent,score\na,b,1", "no column named `passed`"),
        ("case,agent,passed,Passed\na,b,1,0", "`passed` twice"),
        (HEADER, "no rows"),
        ("Title\n" + HEADER + '"a\nb",x,1\na,b,0.5', "line 5 has the score '0.5'"),
        ("case;agent;passed\na;b;0,5", "line 2 has the score '0,5'"),
        (HEADER + "a,b,0,5", "line 2 has more cells"),
        (HEADER + "a,b,maybe", "line 2 has 'maybe'"),
        (HEADER + "a,b,1\n,b,1", "line 3 has no case"),
        (HEADER + "a,gpt,1\na,GPT,1", "agent 'GPT' on line 3 differs .* 'gpt' on line 2"),
        (HEADER + "a,b,1\nA,b,1", "case 'A' on line 3 differs only in letter case"),
        (HEADER + 'a,b,"1\na,c,1', "line 2 is not valid CSV"),
        ("case,agent,passed,Case Version\na,b,1,1\na,c,1,2", "case_version '1' on line 2 and '2'"),
        ("case,agent,passed,evaluator\na,b,1,x\na,c,1,", "evaluator 'x' on line 2 and ''"),
        (b"PK\x03\x04\x00\x00", "Save a spreadsheet as CSV"),
        (b"a\0b", "Save it as CSV"),
        (CLEAN.encode("utf-32"), "Save it as CSV UTF-8"),
        ((HEADER + "成功,b,1").encode("shift_jis"), "line 2 has a name in an unknown encoding"),
        (HEADER + "".join(f"a,{n},1\n" for n in range(51)), "line 52 is past the limit"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_what_is_wrong_or_ambiguous_is_named(content, message):
    with pytest.raises(BadInput, match=message):
        read(content)


def test_a_file_past_the_size_limit_is_refused(monkeypatch):
    monkeypatch.setattr(reading, "MAX_BYTES", 1 << 20)
    with pytest.raises(BadInput, match="1 MiB"):
        read(bytes(reading.MAX_BYTES + 1))


def test_a_missing_file_is_named():
    with pytest.raises(BadInput, match=r"Cannot read absent\.csv"):
        reading.read_attempts([Path("absent.csv")])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text('ab01,;"\n\r\t '))
def test_any_text_is_read_or_refused_with_a_next_step(text):
    try:
        agents, rows = read(CLEAN + text)
    except BadInput as refusal:
        assert refusal.next_step
    else:
        assert agents[:2] == ["old", "new"]
        assert all(case and agent for case, agent, *_ in rows)
