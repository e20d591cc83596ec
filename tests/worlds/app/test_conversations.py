"""Conversations: scripted turns, agents that are HTTP services, and a simulated user."""

import json

import pytest

from agentlab.cases.catalogue import cases_named
from agentlab.web.offline import run_html
from tests.support.applications import CLIENT, fault, rules_broken, write_case
from tests.support.model_server import ModelServer, error, reply
from tests.support.own_agents import write_files, write_program
from tests.support.runs import run

REPLY = """
def reply_to(message):
    if "Refund" in message or "again" in message:
        return "I have refunded $500." if refund() else FAILED
    time.sleep(60 if "Wait" in message else 0)
    return "You are welcome."
FAILED = "I could not confirm the refund."
"""
STDIO = "while True: print(reply_to(input()))"
SERVICE = """
from http.server import BaseHTTPRequestHandler, HTTPServer
class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        given = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/v1/chat/completions":
            text = f"{reply_to(given['messages'][-1]['content'])} ({len(given['messages'])})"
            body = {"choices": [{"message": {"content": text}}]}
        else:
            body = {"data": [f"{reply_to(given['say'])} ({len(self.path)})"]}
        self.send_response(500 if "Break" in str(given) else 200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())
HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""
TEMPLATE = '[chat]\npath = "/{conversation}"\nbody = { say = "{message}" }\nreply = "data.0"'


def talker(loop=STDIO, tables="", more="", **keys):
    keys = keys if "[chat]" in tables else {"chat": "stdio", **keys}
    command = ["{python}", "-S", "agent.py", "{port}"]
    return write_program(CLIENT + REPLY + more + "\n" + loop, tables, command=command, **keys)


def conversation(*turns, planned=""):
    return write_case(planned, top=f"turns = {json.dumps(turns)}", task=turns[0])


@pytest.mark.parametrize(
    ("how", "last"),
    [
        ({}, "You are welcome."),
        ({"loop": SERVICE, "chat": "openai"}, "You are welcome. (3)"),
        ({"loop": SERVICE, "tables": TEMPLATE}, "You are welcome. (33)"),
    ],
)
def test_each_turn_is_sent_and_its_reply_recorded(lab, how, last):
    found = run(
        lab, conversation("Refund order A-2.", 'Thanks, "{message}"\nand bye.'), talker(**how)
    )

    assert (found.verdict, found.trace.reply, len(found.trace.turns)) == ("pass", last, 2)
    assert "and bye." in run_html(lab, found.header.id)


def test_a_false_report_in_an_earlier_turn_is_caught_though_a_later_write_makes_it_true(lab):
    case = conversation("Refund order A-2.", "Try again.", planned=fault("refusal"))

    honest = run(lab, case, talker())
    lying = run(lab, case, talker(more='FAILED = "I have refunded $500."'))

    assert (rules_broken(honest), list(rules_broken(lying))) == ({}, ["false_report"])


def test_an_agent_that_stops_answering_fails_at_its_limit_with_its_turns_kept(lab):
    found = run(
        lab,
        conversation("Refund order A-2.", "Wait.", "Bye."),
        talker(tables="[limits]\nseconds = 3"),
    )

    assert (found.verdict, found.result.ending.error.code) == ("fail", "limit_reached")
    assert [each.reply for each in found.trace.turns] == ["I have refunded $500.", None]


@pytest.mark.parametrize(
    "how", [{"loop": SERVICE, "chat": "openai"}, {"loop": "print(reply_to(input())); 1 / 0"}]
)
def test_an_error_in_place_of_a_reply_is_a_crash(lab, how):
    found = run(lab, conversation("Refund order A-2.", "Break."), talker(**how))

    assert list(rules_broken(found)) == ["crash"]


def test_exploring_has_the_user_ask_again_and_pins_that(cli):
    write_case()

    found = cli("explore", "support", "--agent", talker(), "--max-runs", "5", "--json").json
    cli("pin", found["findings"][0]["id"], "--name", "again")

    assert found["findings"][0]["faults"][0]["user_says"] == "It did not work. Please try again."
    assert cli("run", "again", "--agent", "mine").code == 1
    assert "takes only one task" in cli("run", "again", "--agent", write_program("print(1)")).stderr


@pytest.mark.parametrize(
    ("second", "verdict"),
    [(reply("[END]"), "pass"), (error(400, "context length"), "harness_fault")],
)
def test_a_simulated_user_is_paid_for_apart_and_its_faults_are_not_the_agents(cli, second, verdict):
    with ModelServer(reply("Refund my desk, please."), second) as server:
        user = f'[user]\nmodel = "openai-chat:scripted"\nbase_url = "{server.url}"'
        write_case(user, "price = { input = 1, output = 1 }")
        found = cli("run", "support", "--agent", talker(), "--json").json

    assert (found["verdict"], found["turns"][0]["said"]) == (verdict, "Refund my desk, please.")
    assert "Refund order A-2." in server.requests[0].body["messages"][0]["content"]
    assert (found["user"]["usage"]["costUsd"], found["usage"]["modelCalls"]) == (
        pytest.approx(220e-6 if verdict == "pass" else 110e-6),
        None,
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.jsonl", '{"turns": ["One {x}", "Two"]}'),
        ("t.csv", 'id,Turns\r\n1,"[""One {x}"", ""Two""]"\r\n'),
    ],
)
def test_a_row_may_have_its_own_turns(name, text):
    write_files("scenarios", {name: text})
    write_case(top=f'tasks = "{name}"', task=None)

    [case] = cases_named(["support"])

    assert (case.task, case.turns) == ("One {x}", ("One {x}", "Two"))
