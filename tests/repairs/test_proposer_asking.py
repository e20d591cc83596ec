import json

import pytest

from agentlab.core.errors import BadInput, HarnessFault
from agentlab.repairs.history import load_repair
from agentlab.repairs.proposer import MAX_OUTPUT_TOKENS, propose_by_model
from agentlab.repairs.report import report
from agentlab.store.files import fetch_files
from tests.support import repairs
from tests.support.investigators import scripted
from tests.support.model_server import ModelServer, Usage, error, reply
from tests.support.proposing import ask, ideas
from tests.support.repairs import BASELINE, GOOD, IDLE, SUITE, TARGET

KEY = "sk-" + "a1" * 12


@pytest.fixture
def repair(lab):
    with ModelServer(repairs.obedient) as server:
        repairs.write_project(server)
        yield repairs.triaged(lab)


def stored(lab, digest):
    with lab.database.reading() as connection:
        return fetch_files(connection, [digest]).get(digest)


def test_one_bounded_request_gives_at_most_three_candidates(lab, repair):
    said = []
    with ModelServer(ideas("A.", "B.", "C.", "D.")) as server:
        repair = propose_by_model(lab, repair.id, scripted(server), SUITE, said.append)

    [request] = server.requests
    assert list(request.output_caps.values()) == [MAX_OUTPUT_TOKENS]
    assert not request.body.get("tools")
    assert [(c.name, c.origin, c.model, c.rationale) for c in report(repair).candidates] == [
        (f"model-1{letter}", "model", "openai-chat:scripted", f"Idea {number}.")
        for number, letter in enumerate("abc", start=1)
    ]
    assert said[-1] == "It gave 4 candidates, and only the first 3 are taken"
    assert TARGET.read_text() == BASELINE


def test_a_models_candidate_can_be_held_and_its_cost_is_no_part_of_the_agents(lab, repair):
    step = ideas(IDLE, GOOD, usage=Usage(input=1_000, output=500))
    repair, _ = ask(lab, repair, step, price={"input": 10.0, "output": 20.0})

    shown = report(repairs.validate(lab, repair))

    assert [each.verdict for each in shown.candidates] == ["rejected", "hold_for_review"]
    assert [each.usage.cost_usd for each in shown.proposals] == [pytest.approx(0.02)]
    assert [each.cost_usd for each in shown.attempts[0].evaluation.holdout.standings] == [0, 0]


def test_an_unpriced_repair_model_has_an_unknown_cost(lab, repair):
    repair, _ = ask(lab, repair, ideas())

    assert [each.usage.cost_usd for each in report(repair).proposals] == [None]
    assert not repair.candidates


def test_unfit_candidates_stay_visible_as_rejected_and_are_never_tried(lab, repair):
    ask(lab, repair, ideas("x" * 5_000, BASELINE, " "))
    odd = [{"content": GOOD}, {"rationale": "No content."}, {"rationale": "?", "content": "\ud800"}]
    repair, _ = ask(lab, repair, reply(json.dumps({"candidates": odd})))

    assert [(each.verdict, *each.reasons) for each in report(repair).candidates] == [
        ("rejected", reason)
        for reason in (
            f"It takes 5,000 bytes, and a candidate may take {2 * len(BASELINE) + 4096:,}.",
            "It says the same as oncall.md does now, so it would change nothing.",
            "It is empty.",
            "It came with no rationale.",
            "It is empty.",
            "It is not UTF-8 text (line 1).",
        )
    ]
    with pytest.raises(BadInput, match="has no candidate"):
        repairs.validate(lab, repair)


def test_a_secret_is_named_by_its_kind_and_kept_nowhere(lab, repair, sql):
    leaks = [{"rationale": "Why.", "content": f"Use {KEY}"}, {"rationale": KEY, "content": GOOD}]

    repair, _ = ask(lab, repair, reply(json.dumps({"candidates": leaks})))

    for each in report(repair).candidates:
        assert each.reasons == ["It holds what looks like an sk- key, so it was not kept."]
        assert stored(lab, each.sha256) is None
    saved = sql.execute("SELECT payload FROM repair_entries UNION SELECT content FROM files")
    assert len(repair.candidates) == 2
    assert not any(KEY.encode() in content for [content] in saved)


def test_a_candidate_takes_the_targets_line_endings_and_a_long_rationale_says_it_was_cut(
    lab, repair
):
    TARGET.write_bytes(b"\xef\xbb\xbfOld.\r\n")
    text = json.dumps({"candidates": [{"rationale": "y" * 4_010, "content": "New.\n", "more": 1}]})

    repair, _ = ask(lab, repair, reply(f"Here it is.\n```json\n{text}\n```"))

    [entry] = repair.candidates.values()
    assert stored(lab, entry.sha256) == b"\xef\xbb\xbfNew.\r\n"
    assert entry.rationale.endswith("y [10 characters left out]")


def test_a_bad_reply_adds_no_candidate_and_is_recorded_without_being_asked_again(lab, repair):
    texts = [
        "Sorry.",
        "",
        '{"candidates": [{"content": "A',
        "{}",
        '{"candidates": [{"content": 1}]}',
    ]
    steps = [*map(reply, texts), error(500, "Overloaded.")]

    with ModelServer(*steps) as server:
        for _ in steps:
            with pytest.raises(HarnessFault):
                propose_by_model(lab, repair.id, scripted(server), SUITE, print)

    shown = report(load_repair(lab, repair.id))
    assert len(server.requests) == len(shown.proposals) == len(steps)
    assert all(each.error for each in shown.proposals)
    assert shown.proposals[0].usage.output_tokens == 10
    assert (shown.state, shown.candidates) == ("triaged", [])


@pytest.mark.parametrize(
    ("content", "suite", "code"),
    [
        (f"Use {KEY}", SUITE, "holds_secret"),
        ("x" * 40_000, SUITE, "too_large"),
        (BASELINE, "startup", "invalid_suite"),
    ],
    ids=["secret", "large", "no development split"],
)
def test_nothing_is_sent_when_the_request_is_refused(lab, repair, content, suite, code):
    TARGET.write_text(content)

    with ModelServer(ideas(GOOD)) as server, pytest.raises(BadInput) as raised:
        propose_by_model(lab, repair.id, scripted(server), suite, print)

    assert (raised.value.code, server.requests) == (code, [])
