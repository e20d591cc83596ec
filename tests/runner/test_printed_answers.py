"""Agents that print their answer: as JSON, or as prose that a scripted model reads."""

import json
import re
import shutil
from pathlib import Path

import pytest

from agentlab.core.events import Noted
from agentlab.reports.run import report
from agentlab.store.saved_run import load_run
from tests.support.investigators import right_answer
from tests.support.model_server import ModelServer, error, reply
from tests.support.own_agents import EXAMPLES, SOLVE, exit_of, extracting, write_program
from tests.support.runs import run
from tests.support.trying import attempts_of, carry_out, draft

PROSE = SOLVE + "print('DATABASE_URL is missing, says', error['id'])"


def reading(*invented):
    """A step that cites every ID in the prose."""

    def read(request):
        cited = re.findall(r"log-\w+", request.body["messages"][-1]["content"])
        return reply(json.dumps(right_answer([*cited, *invented])))

    return read


def printing(server, source=PROSE, tables=""):
    return write_program(source, extracting(server) + tables, answer="stdout")


def test_printed_json_is_the_answer_and_no_model_is_asked(lab):
    source = SOLVE + "print('Working'); print(json.dumps(answer, indent=1)); print('Done')"
    with ModelServer(reading()) as server:
        shown = report(run(lab, agent=printing(server, source)))

    assert (shown.verdict, shown.extracted, shown.extraction) == ("pass", False, None)
    assert server.requests == []


def test_the_example_is_read_once_by_a_model_that_sees_only_its_prose_and_the_schema(lab):
    file = Path(shutil.copytree(EXAMPLES / "prose", "prose"), "agent.toml")
    with ModelServer(reading()) as server:
        file.write_text(file.read_text().replace("http://127.0.0.1:11434/v1", server.url))
        saved = run(lab, agent="prose/agent.toml")

    (request,) = server.requests
    system, user = (message["content"] for message in request.body["messages"])
    assert user == exit_of(saved).stdout.text.strip()
    schema = json.loads(system[system.index("{") :])
    assert set(schema["required"]) == {"diagnosis", "evidenceIds", "uncertainty", "outcome"}
    for unseen in ("DATABASE_URL", "log-", "Reading the logs", saved.snapshot.task):
        assert unseen not in system
    assert not request.body.get("tools")
    assert (saved.verdict, report(saved).extracted) == ("pass", True)


def test_prose_that_is_wrapped_in_json_is_read_too(lab):
    source = SOLVE + "print(json.dumps({'result': 'It failed:\\n' + error['id']}))"
    with ModelServer(reading()) as server:
        shown = report(run(lab, agent=printing(server, source)))

    assert (shown.verdict, shown.extracted) == ("pass", True)


def test_the_extractor_can_neither_add_a_citation_nor_supply_a_missing_one(lab):
    withholding = SOLVE + "open('id', 'w').write(error['id']); print('DATABASE_URL is missing.')"

    def knowing(request):
        return reading(Path("agents/mine/id").read_text())

    with ModelServer(reading("log-invented"), knowing) as server:
        cited, uncited = (run(lab, agent=printing(server, each)) for each in (PROSE, withholding))

    assert (cited.verdict, len(cited.result.answer["evidenceIds"])) == ("pass", 1)
    (note,) = (event for event in cited.trace.events if isinstance(event, Noted))
    assert "Left out log-invented" in note.message
    assert (uncited.verdict, uncited.result.answer["evidenceIds"]) == ("fail", [])


@pytest.mark.parametrize(
    ("step", "verdict"),
    [
        (reply("I think it failed."), "harness_fault"),
        (reply('{"diagnosis": "It failed."}'), "harness_fault"),
        (error(400, "maximum context length", code="context_length_exceeded"), "harness_fault"),
        (error(401, "bad key"), "harness_fault"),
        (reply("```json\nnull\n```"), "fail"),
    ],
    ids=["prose", "shape", "context", "key", "no conclusion"],
)
def test_a_bad_extractor_is_a_harness_fault_and_is_not_asked_again(lab, step, verdict):
    with ModelServer(step) as server:
        agent = write_program({}, extracting(server), command=["echo", "Hm."], answer="stdout")
        shown = report(run(lab, agent=agent))

    assert (shown.verdict, shown.extracted, len(server.requests)) == (verdict, False, 1)


@pytest.mark.parametrize(
    ("script", "extract", "reason"),
    [
        ("true", True, "gave no answer"),
        ("echo It broke; exit 1", True, "status 1"),
        ("yes | head -c 300000", True, "300,000 bytes"),
        ("""echo '{"diagnosis": "x"}'""", True, "refused: .*evidenceIds"),
        ("echo It broke", False, r"name a model under \[extract\]"),
    ],
)
def test_output_that_is_no_conclusion_fails_and_costs_nothing(lab, script, extract, reason):
    with ModelServer(reading()) as server:
        tables = extracting(server) if extract else ""
        agent = write_program({}, tables, command=["sh", "-c", script], answer="stdout")
        shown = report(run(lab, agent=agent))

    assert (shown.verdict, server.requests) == ("fail", [])
    assert re.search(reason, shown.error.message)


def test_extraction_is_paid_from_the_budget_and_kept_apart_from_the_agents_cost(lab):
    asking = """
from urllib.request import Request, urlopen
messages = [{"role": "user", "content": "?"}]
body = json.dumps({"model": "scripted", "max_tokens": 100, "messages": messages})
headers = {"Content-Type": "application/json"}
urlopen(Request(os.environ["BASE"] + "/chat/completions", body.encode(), headers)).read()
"""
    with ModelServer(reading()) as reader, ModelServer(reply("Yes.")) as own:
        tap = f'[tap]\nupstream = "{own.url}"\nvariable = "BASE"\n[price]\ninput = 0\noutput = 300'
        agent = printing(reader, PROSE + asking, tap)
        ample = carry_out(lab, draft(agent, repeats=2), max_cost_usd=5)
        # Enough for the agent's own call, and not for the $0.10 that an extraction reserves.
        tight = carry_out(lab, draft(agent), max_cost_usd=0.05)

    score = ample.agents[0]
    assert (score.passed, score.extracted) == (2, 2)
    assert (score.cost_usd, score.extraction_cost_usd) == pytest.approx((0.006, 0.02))
    assert ample.progress.spending.settled_usd == pytest.approx(0.026)
    shown = report(load_run(lab, attempts_of(ample)[0].run_id))
    assert (shown.usage.model_calls, shown.usage.cost_usd) == (1, pytest.approx(0.003))
    assert shown.extraction.usage.cost_usd == pytest.approx(0.01)
    assert (tight.halted.code, tight.agents[0].unjudged) == ("budget_reached", 1)
    assert (len(own.requests), len(reader.requests)) == (3, 2)
