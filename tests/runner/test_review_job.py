import json

import psycopg
import pytest

from agentlab.catalogue.agents import program
from agentlab.core.agents import Price
from agentlab.core.errors import BadInput, Tampered
from agentlab.experiments.bundle import verify_bundle
from agentlab.reports.export import write_export
from agentlab.runner import review as review_job
from agentlab.runner.review import SECONDS, enqueue_review
from agentlab.store.saved_run import load_run
from tests.support.investigators import LOOK, right_answer, scripted
from tests.support.model_server import (
    PROTOCOLS,
    Held,
    ModelServer,
    Raw,
    Usage,
    call,
    chat_body,
    error,
    reply,
)
from tests.support.runs import perform, run
from tests.support.workbench import (
    configured,
    packet_sent,
    review_of,
    reviewing,
    rewrite_an_event,
    texts_sent,
)

PRICE = Price(input=1_000, output=10_000)
KEY = "sk-test-0123456789abcdef"


def ask(lab, saved, server, protocol="openai-chat", **keys):
    agent = scripted(server, protocol, **{"price": PRICE, **keys})
    perform(lab, lambda worker: enqueue_review(lab, saved, agent, worker=worker))
    return load_run(lab, saved.header.id).reviews[-1]


def model_run(lab, diagnosis="DATABASE_URL is missing."):
    def answer(request):
        ids = [each["id"] for each in request.results[-1]["logs"]]
        return reply(call("submit_answer", right_answer(ids, diagnosis)))

    with ModelServer(reply("THINKING ALOUD", LOOK), answer) as server:
        agent = scripted(server, instructions="own.md")
        return run(lab, agent=agent.model_copy(update={"files": {"own.md": "OWN INSTRUCTIONS"}}))


def counts(sql):
    query = "SELECT count(*) FROM {} WHERE kind = 'review'"
    return [sql.execute(query.format(table)).fetchone()[0] for table in ("jobs", "assessments")]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_it_is_one_capped_request_that_holds_nothing_of_the_agent(lab, protocol, monkeypatch):
    monkeypatch.setenv("REVIEWER_KEY", KEY)
    saved = model_run(lab)
    own = {"max_tokens": 50_000, "stop_sequences": ["}"], "parallel_tool_calls": True}

    with ModelServer(reviewing()) as server:
        attempt = ask(lab, saved, server, protocol, api_key_env="REVIEWER_KEY", settings=own)

    (request,) = server.requests
    assert list(request.output_caps.values()) == [4096]
    assert not {"tools", "tool_choice", "stop", "stop_sequences"} & request.body.keys()
    instructions, _ = texts_sent(request)
    assert "untrustedData" in instructions
    assert packet_sent(request) == {
        "task": saved.snapshot.task,
        "answer": saved.result.answer,
        "records": [],
        "untimedRecords": saved.trace.reads[0].records,
    }
    for private in ("OWN INSTRUCTIONS", "THINKING ALOUD", "missing-config", "decisive", KEY):
        assert private not in json.dumps(request.body)
    assert attempt.review.model_dump() == review_of(saved.result.answer)
    assert (attempt.status, attempt.usage.model_calls) == ("completed", 1)
    assert attempt.usage.cost_usd == pytest.approx(0.2)
    assert KEY.encode() not in load_run(lab, saved.header.id).record.assessments[-1].body


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_failed_request_is_never_sent_again(lab, protocol):
    saved = run(lab)
    failures = [error(429, "Slow down", headers={"Retry-After": "0"}), error(503, "No"), Raw(None)]

    for failure in failures:
        with ModelServer(failure, reviewing()) as server:
            attempt = ask(lab, saved, server, protocol)

        assert (len(server.requests), attempt.status, attempt.review) == (1, "failed", None)
        assert attempt.error.code == "model_unavailable"
    assert attempt.usage.cost_usd is None, "a request that broke off may have been billed"


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_silent_reviewer_fails_at_the_deadline_with_unknown_cost(lab, protocol, monkeypatch):
    assert SECONDS == 60
    saved = run(lab)
    with ModelServer(reviewing(), Held()) as server:
        ask(lab, saved, server, protocol)
        monkeypatch.setattr(review_job, "SECONDS", 0.5)

        attempt = ask(lab, saved, server, protocol)

    assert (attempt.status, attempt.error.code) == ("failed", "timeout")
    assert attempt.usage.cost_usd is None
    assert len(server.requests) <= 2


def test_each_invalid_reply_is_saved_as_failed_with_its_usage(lab):
    saved = run(lab)
    good = review_of(saved.result.answer)
    cut_off = chat_body(reply(json.dumps(good)[:50]))
    cut_off["choices"][0]["finish_reason"] = "length"
    replies = {
        "not one whole JSON": reply("Looks fine."),
        "not one whole JSON document": reply(call("submit_review", good)),
        "cut off at its limit of 4,096": cut_off,
        "assesses no claim": reply(json.dumps(good | {"claims": []})),
        "does not assess": reply(json.dumps(good | {"claims": good["claims"][:1]})),
        "wrong shape": reviewing(verdict="fine"),
        "does not quote": reviewing(quote="Invented words"),
        "was not given": reviewing(evidenceIds=["log-invented"]),
    }

    for reason, step in replies.items():
        with ModelServer(step, reviewing()) as server:
            attempt = ask(lab, saved, server)

        assert (len(server.requests), attempt.status, attempt.review) == (1, "failed", None)
        assert reason in attempt.error.message
        assert (attempt.usage.input_tokens, attempt.usage.cost_usd) == (100, pytest.approx(0.2))


def test_a_context_too_small_is_not_blamed_on_the_agent(lab):
    with ModelServer(error(400, "This exceeds the maximum context length.")) as server:
        attempt = ask(lab, run(lab), server)

    assert (attempt.error.code, attempt.error.blame) == ("context_overflow", "lab")


def test_unreported_usage_costs_nothing_only_on_a_free_model(lab):
    saved = run(lab)
    with ModelServer(reply(json.dumps(review_of(saved.result.answer)), usage=None)) as server:
        paid = ask(lab, saved, server)
        free = ask(lab, saved, server, price=Price(input=0, output=0))

    assert (paid.usage.cost_usd, free.usage.cost_usd) == (None, 0)


def test_attempts_pile_up_unchanged_beside_the_verdict_and_survive_export(lab, sql, tmp_path):
    saved, path = run(lab), tmp_path / "run.json"
    fenced = f"```json\n{json.dumps(review_of(saved.result.answer, verdict='unsupported'))}\n```"
    with ModelServer(reply("No.", usage=Usage(7, 3)), reply(fenced)) as server:
        attempts = [ask(lab, saved, server), ask(lab, saved, server)]

    after = load_run(lab, saved.header.id)
    assert [each.status for each in attempts] == ["failed", "completed"]
    assert (after.reviews, after.verdict) == (attempts, "pass")
    assert after.record.run == saved.record.run
    for change in ("UPDATE assessments SET body = '{}'", "DELETE FROM assessments"):
        with pytest.raises(psycopg.DatabaseError):
            sql.execute(change)
    write_export([after], path)
    verified = verify_bundle(path, lab.keyring)
    assert (verified.integrity.status, verified.runs[0].reviews) == ("verified", attempts)
    exchange = json.loads(path.read_text())["runs"][0]["assessments"][1]["body"]["exchange"]
    instructions, sent = texts_sent(server.requests[1])
    assert exchange == {"instructions": instructions, "input": sent, "reply": fenced}


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_nul_and_lone_surrogates_go_there_and_back(lab, protocol, tmp_path):
    awkward = "NUL \0, half \ud83d, after a backslash \\\udc00, whole 😀"
    saved = model_run(lab, awkward)

    with ModelServer(reviewing(explanation=awkward)) as server:
        attempt = ask(lab, saved, server, protocol)

    assert packet_sent(server.requests[0])["answer"]["diagnosis"] == awkward
    assert (attempt.review.claims[0].quote, attempt.review.claims[0].explanation) == (awkward,) * 2
    write_export([load_run(lab, saved.header.id)], tmp_path / "run.json")
    assert verify_bundle(tmp_path / "run.json", lab.keyring).runs[0].reviews == [attempt]


def test_what_cannot_be_reviewed_makes_no_request_job_or_attempt(lab, sql):
    saved = run(lab)
    with ModelServer(reviewing()) as server:
        with pytest.raises(BadInput, match="AGENTLAB_REVIEW_MAX_BYTES"):
            ask(configured(lab, review_max_bytes=100), saved, server)
        with pytest.raises(BadInput, match="UNSET_KEY is not set"):
            ask(lab, saved, server, api_key_env="UNSET_KEY")
        with pytest.raises(BadInput, match="rule-based"):
            enqueue_review(lab, saved, program("reference"))
        rewrite_an_event(sql, saved.header.id)
        with pytest.raises(Tampered):
            ask(lab, load_run(lab, saved.header.id), server)

    assert (server.requests, counts(sql)) == ([], [0, 0])


def test_a_seal_that_fails_after_admission_stops_the_request(lab, sql):
    saved = run(lab)
    rewrite_an_event(sql, saved.header.id)

    with ModelServer(reviewing()) as server:
        attempt = ask(lab, saved, server)

    assert (server.requests, attempt.error.code) == ([], "seal_mismatch")
    assert attempt.usage.model_calls == 0
