import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentlab.agents.process.prose import citing_only, json_in, plain

ANSWER = {"diagnosis": "It {broke}.", "evidenceIds": ["log-1"], "outcome": {"state": "failed"}}
LINE, SPREAD = json.dumps(ANSWER), json.dumps(ANSWER, indent=2)


@pytest.mark.parametrize(
    "printed",
    [
        LINE,
        f"\ufeff{SPREAD}\n".replace("\n", "\r\n"),
        f"\x1b[32m{LINE}\x1b[0m",
        f'{{"event": "start"}}\n{LINE}\n{{"event": "end"}}',
        f"Thinking\nFinal answer: {SPREAD}",
        f"RESULT:{LINE}",
        f"Thinking\n{SPREAD}\nDone in 3 s.",
        f"My answer:\n  ```json\n  {LINE}\n  ```\nThanks.",
        f'{{"diagnosis": "A draft."}}\n{LINE}',
    ],
)
def test_the_last_json_answer_is_found_among_other_output(printed):
    assert json_in(plain(printed)) == ANSWER


@pytest.mark.parametrize(
    "printed",
    ["", f"I might say {LINE}", f"{LINE} is wrong", LINE[:-1], f"[{LINE}]", 'a\n{"a":' * 5_000],
    ids=lambda printed: printed[:12],
)
def test_anything_else_is_prose(printed):
    assert json_in(printed) is None


@given(st.text('{}[]":,\n `diagnosis\\'), st.text(st.characters(exclude_characters="{")))
def test_an_answer_is_found_whatever_surrounds_it(before, after):
    assert json_in(f"{before}\n{SPREAD}\n{after}") == ANSWER


_NOISE = st.lists(
    st.sampled_from(
        [
            *("\r", "\n", "\r\n", "\x07", "\x00", ".", "......", "…", "⠋", "✔ ", "███░░ 60%"),
            *("|\r/\r-\r\\\r", "|\b/\b-\b \b", "\rThinking 3 s\r", "\nThinking...", "\n[==> ] 2/3"),
            *("\x1b]0;agent: {busy}\x07", '\x1b]2;{"diagnosis": "A title."}\x1b\\', "\x1b(B"),
            *("\x1b[?25l", "\x1b[1;32m", "\x1b[0m", "\x1b[K", "\x1b7", "\x1b8", "\x1b=", "\x1bc"),
            *("\x1b]8;;http://a.example\x1b\\", "\x1bP+q544e\x1b\\", "\x1b]133;C\x07"),
            *("\r⠙ Reading logs ", "\r| Thinking ", "\r- Working "),
            *("\x1b[1Gstep two \x1b[2K", "\r100%|██| 3/3 [00:01<00:00, 2.9it/s]"),
        ]
    ),
    max_size=8,
).map("".join)


@settings(max_examples=1_000)
@given(_NOISE, st.sampled_from([LINE, SPREAD, f"\rFinal answer: {LINE}"]), _NOISE)
def test_no_terminal_noise_before_or_after_an_answer_hides_it(before, answer, after):
    assert json_in(plain(before + answer + after)) == ANSWER


def test_control_codes_inside_an_answer_are_left_out():
    assert json_in(plain("\x1b[?25l\x1b[32m\x1b[K".join(LINE))) == ANSWER


def test_an_answer_is_found_before_any_number_of_json_log_lines():
    assert json_in(LINE + '\n{"event": "flushed"}' * 1_000) == ANSWER


@pytest.mark.parametrize("quote", ["[DEBUG] {}", "draft={}", "I first thought: {}", '{{"a": {}}}'])
def test_an_answer_that_is_only_quoted_does_not_replace_the_one_given(quote):
    draft = quote.format('{"diagnosis": "A draft."}')

    assert json_in(f"....{LINE}\n{draft}") == ANSWER


@pytest.mark.parametrize(
    ("prose", "kept"),
    [
        ("See log-1.", True),
        ("(**log-1**, `log-2`)", True),
        ("_log-1_", True),
        (json.dumps({"result": "Evidence:\nlog-1"}), True),
        ("See log-12.", False),
        ("See log-1-b and catalog-1 and old-log-1.", False),
        ("See LOG-1.", False),
    ],
)
def test_only_an_id_that_the_prose_spells_whole_is_cited_in_any_role(prose, kept):
    def citing(ids):
        return {"diagnosis": "log-1", "evidenceIds": ids, "part": {"failureEvidenceIds": ids}}

    assert citing_only(prose, citing(["log-1", ""])) == (
        citing(["log-1"] if kept else []),
        [""] if kept else ["log-1", ""],
    )
