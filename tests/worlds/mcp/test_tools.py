import json
from pathlib import Path

import pytest

from agentlab.core.canonical import canonical
from agentlab.store.saved_run import load_run
from agentlab.trials.inspection import inspect_trial
from agentlab.worlds.mcp.tools import MAX_REPLY_BYTES
from tests.support.notebook import model_calling, open_trial, write_case
from tests.support.runs import run


def test_only_the_listed_tools_are_offered_or_reached(lab):
    with open_trial(lab, write_case()) as trial:
        tools = trial.http.get("").json()["tools"]

        assert {tool["name"]: tool["effect"] for tool in tools} == {
            **dict.fromkeys(["read", "where"], "read"),
            **dict.fromkeys(["add", "act", "notes_count", "submit_answer"], "write"),
        }
        assert trial.send("erase").status_code == 404
        assert trial.call("notes.count")["text"] == "1"


def test_arguments_reach_the_server_as_they_were_sent(lab):
    odd = {"snake_case": None, "_hidden": "", "model_config": [{"é": 1.5}], "big": "x" * 200_000}
    with open_trial(lab, write_case()) as trial:
        assert json.loads(trial.call("where", **odd)["text"])["given"] == odd
        assert trial.send("add", text="\ud83d").status_code == 400
        assert trial.send("add", text=float("nan")).status_code == 400
        assert trial.answer().verdict == "pass"


def test_a_reply_can_be_cited_and_a_lost_one_cannot(lab):
    case = write_case('[[faults]]\nkind = "lost_response"\ntool = "add"')
    with open_trial(lab, case) as trial:
        assert trial.answer(trial.call("read")["id"]).verdict == "pass"

    with open_trial(lab, case) as trial:
        assert trial.send("add", text="Hello").status_code == 504
        assert "Hello" in trial.call("read")["text"]
        [lost] = load_run(lab, trial.run_id).trace.events[0].withheld["replies"]
        judged = trial.answer(lost["id"])

    assert (judged.verdict, judged.evidence.missing_evidence_ids) == ("fail", [lost["id"]])


def test_a_refused_call_never_reaches_the_server(lab):
    with open_trial(lab, write_case('[[faults]]\nkind = "refusal"\ntool = "add"')) as trial:
        assert trial.send("add", text="Hello").status_code == 503
        assert trial.call("notes.count")["text"] == "1"


@pytest.mark.parametrize("code", [None, -32602, -32603, -32000])
def test_a_tools_own_error_is_a_reply_and_no_fault_of_the_lab(lab, code):
    failure = {"result": {"content": [{"type": "text", "text": "No."}], "isError": True}}
    if code:
        failure = {"error": {"code": code, "message": "No."}}
    with open_trial(lab, write_case(expect='calls = [{ tool = "act" }]')) as trial:
        body = trial.send("act", how="send", reply=failure).json()
        judged = trial.answer(trial.call("read")["id"])

    assert (body["isError"], body["replies"][0]["text"]) == (True, "No.")
    assert judged.verdict == ("fail" if code == -32602 else "not_assessed")
    assert [write.error for write in inspect_trial(lab, "latest").history] == ["tool_error"]


def test_all_that_a_reply_holds_is_passed_on_once(lab):
    image = {"type": "image", "data": "AAAA", "mimeType": "image/png"}
    text = {"type": "text", "text": '{"n": 1}'}

    with open_trial(lab, write_case()) as trial:

        def said(**result):
            record = trial.call("act", how="send", reply={"result": result})
            return {key: record[key] for key in record.keys() - {"id", "tool"}}

        assert said(content=[text], structuredContent={"n": 1}) == {"text": '{"n": 1}'}
        assert said(content=[image], structuredContent={"n": 2}) == {
            "text": "",
            "attachments": [image],
            "data": {"n": 2},
        }
        assert trial.call("act", how="surrogate")["text"] == "cut \ud83d"
        assert trial.answer().verdict == "pass"


def test_a_reply_over_the_limit_is_withheld_whole_and_its_call_still_counts(lab):
    with open_trial(lab, write_case(expect='calls = [{ tool = "act" }]')) as trial:
        body = trial.send("act", how="long", size=MAX_REPLY_BYTES).json()

        assert body["isError"]
        assert "none of it is sent" in body["replies"][0]["text"]
        assert trial.answer().verdict == "pass"


def test_a_server_gets_only_the_variables_named_and_their_secrets_are_never_saved(lab, monkeypatch):
    monkeypatch.setenv("NOTES_KEY", "hunter2-hunter2")
    monkeypatch.setenv("UNNAMED", "private")
    with open_trial(lab, write_case(env=["NOTES_KEY"])) as trial:
        variables = json.loads(trial.call("where")["text"])["variables"]
        listing, death = trial.http.get("").text, trial.send("act", how="die").text

    saved = load_run(lab, trial.run_id)
    assert variables["NOTES_KEY"] == "[REDACTED]"
    assert "UNNAMED" not in variables
    assert "Does read. [REDACTED]" in listing
    assert "Out of ink in pot, with [REDACTED]" in death
    assert b"hunter2" not in b"".join(map(canonical, [saved.snapshot, *saved.trace.events]))


def test_a_model_sees_the_servers_schema_and_passes_where_a_fixed_guess_fails(lab):
    case = write_case(expect='received = ["4711"]')
    with model_calling("read") as (agent, server):
        assert run(lab, case, agent).verdict == "pass"

    offered = {
        each["function"]["name"]: each["function"] for each in server.requests[0].body["tools"]
    }
    assert offered["notes_count"]["parameters"]["properties"] == {"text": {"type": "string"}}
    assert run(lab, case, "constant").verdict == "fail"


def test_a_run_uses_the_servers_files_as_they_were_when_its_case_was_read(lab):
    case = write_case(expect='received = ["4711"]')
    Path("scenarios/tiny_mcp.py").unlink()

    with open_trial(lab, case) as trial:
        assert trial.answer(trial.call("read")["id"]).verdict == "pass"
