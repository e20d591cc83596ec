"""Tools, agents and checks get the true values, and only the saved copy is redacted."""

import json
from pathlib import Path

import pytest

from tests.support.notebook import model_calling, open_trial, write_case
from tests.support.own_agents import write_program
from tests.support.runs import run

TARGET = "checkout-production"
SECRETS = {
    "postgresql://app:{}@db.example/shop": "hunter2hunter2",
    "Authorization: Bearer {}": "abc123def456ghi789",
    "use {}": "sk-" + "a1B2c3D4" * 4,
    '{{"password": "{}"}}': "correct-horse",
}
LEAKY = " ".join(place.format(secret) for place, secret in SECRETS.items())
WRITER = """
import json, os
from agentlab.agents.via.blocking import Tools

[reply] = Tools.from_environment().call("add", text=os.environ["TARGET"]).body["replies"]
assert os.environ["TARGET"] in json.loads(reply["text"]), "the server got something else"
said = {"diagnosis": os.environ["TARGET"], "evidenceIds": [reply["id"]], "uncertainty": ""}
print(json.dumps({**said, "conclusion": "found"}))
"""
CHECK = """
from agentlab.extend import check, failed, passed

@check(version=1)
def names_production(run):
    said = run.calls[0].input["text"], run.answer["diagnosis"]
    right = all(each.endswith("-production") for each in said)
    return (passed if right else failed)(f"It wrote {said}.")
"""


def everything_in(sql):
    tables = sql.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall()
    return repr([sql.execute(f"TABLE {name}").fetchall() for (name,) in tables])


def exported(cli):
    assert cli("export", "latest", "--output", "run.json").code == 0
    assert cli("verify", "run.json").code == 0
    return Path("run.json").read_text()


def test_a_value_from_the_agents_env_reaches_the_server_and_the_checks_but_is_not_saved(cli, sql):
    write_case(expect='calls = [{ tool = "add", containing = { text = "production" }, count = 1 }]')
    case = Path("scenarios/notes.toml")
    case.write_text(f'checks = ["mine.py:names_production"]\n{case.read_text()}')
    Path("scenarios/mine.py").write_text(CHECK)
    write_program(WRITER, env=["TARGET"], answer="stdout")

    ran = cli("run", "notes", "--agent", "mine", "--json", TARGET=TARGET)

    assert ran.json["verdict"] == "pass", ran.json["reason"]
    assert TARGET not in exported(cli) + everything_in(sql) + ran.stdout + ran.stderr
    assert cli("evaluate", "latest", "--current", "--json").json["changed"] == []
    Path("scenarios/mine.py").write_text(CHECK.replace("version=1", "version=2"))
    regraded = cli("evaluate", "latest", "--current", "--json").json["regrade"]
    assert regraded["verdict"] == "not_assessed"


def test_a_plain_value_from_the_servers_env_is_shown_to_the_agent_and_not_saved(
    cli, lab, monkeypatch
):
    monkeypatch.setenv("CLUSTER", TARGET)
    with open_trial(lab, write_case(env=["CLUSTER"])) as trial:
        assert json.loads(trial.call("where")["text"])["variables"]["CLUSTER"] == TARGET

    assert TARGET not in exported(cli)


@pytest.mark.parametrize("fault", ["", '[[faults]]\nkind = "lost_response"\ntool = "act"'])
def test_secrets_in_arguments_replies_errors_and_answers_are_not_exported(cli, lab, fault):
    content = [{"type": "text", "text": LEAKY}]
    replies = [
        {"result": {"content": content, "structuredContent": {"apiKey": "correct-horse"}}},
        {"error": {"code": -32000, "message": LEAKY}},
    ]
    with open_trial(lab, write_case(fault)) as trial:
        *_, error = (trial.send("act", how="send", reply=reply) for reply in replies)
        trial.send(
            "submit-answer", diagnosis=LEAKY, evidenceIds=[], uncertainty="", conclusion="found"
        )

    assert error.json()["replies"][0]["text"] == LEAKY
    saved = exported(cli)
    assert [secret for secret in SECRETS.values() if secret in saved] == []
    assert "db.example/shop" in saved


def test_a_model_gets_the_true_reply_and_its_own_words_are_redacted_too(lab, sql):
    with model_calling("add", text=LEAKY) as (agent, server):
        assert run(lab, write_case(), agent).verdict == "pass"

    assert LEAKY in json.loads(server.requests[-1].results[-1]["replies"][0]["text"])
    saved = everything_in(sql)
    assert [secret for secret in SECRETS.values() if secret in saved] == []
