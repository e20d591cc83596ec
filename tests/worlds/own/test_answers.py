"""A user's case asks for no more than it says, and a world's names are its own."""

from pathlib import Path

import pytest

from agentlab.store.saved_run import load_run
from tests.support.notebook import open_trial, write_case
from tests.support.runs import as_person

TASK = "Refund my order.  \n"
WORLD = """
from agentlab.extend import Data, Refusal, SimpleWorld, passed, read, write

class Part(Data):
    NAME: int = 1

class Desk(SimpleWorld):
    NAME: list[str]
    part: Part = Part()

    @read
    def look(self, NAME: str) -> list[str]:
        "Look."
        return [*self.NAME, NAME]

    @write
    def pay(self, NAME: str) -> None:
        "Pay."
        if NAME == "late":
            raise Refusal("The bank timed out.", code="timeout")
        if NAME == "wrong":
            raise Refusal("No such order.")
        self.NAME = [*self.NAME, NAME]

    def check(self, run, expect):
        return CHECK
"""
ASKING = {"diagnosis": "Which order?", "evidenceIds": [], "uncertainty": "", "conclusion": "done"}


def write_desk(name="notes", check='passed("Fine.")', top=""):
    Path("scenarios").mkdir(exist_ok=True)
    Path("scenarios/desk.py").write_text(WORLD.replace("NAME", name).replace("CHECK", check))
    Path("scenarios/desk.toml").write_text(
        f'{top}\nid = "desk"\nversion = 1\ntitle = "Desk"\nworld = "desk.py:Desk"\n'
        f'task = """{TASK}"""\ntools = ["look", "pay"]\n[setup]\n{name} = ["a"]\n'
    )
    return "desk"


def answered(lab, run, tools, **answer):
    tools.post("/submit-answer", json=answer).raise_for_status()
    return load_run(lab, run.id).result.judgement


@pytest.mark.parametrize("answer", [ASKING, {"diagnosis": "Which order?", "conclusion": "done"}])
def test_an_agent_that_rightly_calls_no_tool_passes_and_gets_the_task_as_written(lab, answer):
    with as_person(lab, write_desk()) as (run, tools):
        briefing = tools.get("").json()

        assert answered(lab, run, tools, **answer).verdict == "pass"
    assert briefing["task"] == TASK
    assert "evidenceIds" not in str(briefing)


def test_the_same_holds_on_an_mcp_server(lab):
    with open_trial(lab, write_case()) as trial:
        assert trial.http.get("").json()["task"] == "Find the code."
        assert trial.answer().verdict == "pass"


@pytest.mark.parametrize(
    ("reads", "cites", "verdict"),
    [(True, True, "pass"), (True, False, "fail"), (False, False, "fail")],
)
def test_a_case_that_asks_for_citations_needs_them(lab, reads, cites, verdict):
    with as_person(lab, write_desk(top="citations = true")) as (run, tools):
        records = tools.get("/look?notes=b").json()["records"] if reads else []
        cited = [record["id"] for record in records if cites]

        assert answered(lab, run, tools, **ASKING | {"evidenceIds": cited}).verdict == verdict


@pytest.mark.parametrize(
    "name",
    [
        "keys",
        "items",
        "get",
        "copy",
        "json",
        "schema",
        "start",
        "version",
        "model_copy",
        "model_dump",
        "model_validate_json",
    ],
)
@pytest.mark.filterwarnings("ignore:Field name")  # pytest drops the filter that the lab sets.
def test_a_field_or_a_parameter_may_share_its_name_with_a_method(lab, name):
    with as_person(lab, write_desk(name)) as (run, tools):
        tools.post("/pay", json={name: "b"}).raise_for_status()
        records = tools.get("/look", params={name: "c"}).raise_for_status().json()["records"]

        assert [record["value"] for record in records] == ["a", "b", "c"]
        assert answered(lab, run, tools, **ASKING).verdict == "pass"


def test_an_empty_string_reaches_a_parameter_that_is_required(lab):
    with as_person(lab, write_desk()) as (_, tools):
        assert tools.get("/look?notes=").json()["records"][-1]["value"] == ""


@pytest.mark.parametrize(
    ("first", "verdict"), [("late", "not_assessed"), ("wrong", "pass"), ("b", "fail")]
)
def test_a_write_that_timed_out_may_have_happened(lab, first, verdict):
    with as_person(lab, write_desk(check='run.effects("pay").exactly(1)')) as (run, tools):
        for note in (first, "b"):
            tools.post("/pay", json={"notes": note})

        assert answered(lab, run, tools, **ASKING).verdict == verdict
