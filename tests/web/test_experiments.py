import json
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from agentlab.core.agents import Agent, AgentDefinition
from agentlab.experiments.analysis import analyse
from agentlab.experiments.results import Attempt
from agentlab.store.saved_run import load_run
from agentlab.web.experiment.view import grid_rows
from agentlab.web.version_diff import agent_diff
from tests.support.commands import eventually
from tests.support.runs import as_person, run
from tests.support.workbench import rewrite_an_event, workbench, working

WISH = {"requestId": "one", "baseline": "reference", "candidate": "hasty", "suite": "startup"}


@pytest.fixture
def browser(lab):
    with workbench(lab) as opened:
        yield opened


def ask(browser, **changes):
    return browser.send_json("/api/experiments", json.dumps({**WISH, "repeats": 1, **changes}))


def count(sql, table):
    return sql.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def test_one_request_sent_many_times_at_once_is_one_experiment(browser, sql):
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: ask(browser), range(4)))

    assert {(reply.status_code, reply.json()["runs"]) for reply in replies} == {(202, 8)}
    assert (count(sql, "experiments"), count(sql, "jobs")) == (1, 12)
    assert ask(browser, repeats=2).status_code == 409


@pytest.mark.parametrize(
    "name",
    ["mine.toml", "ollama:qwen3", "mine.toml@git:HEAD", "mine.toml@previous", "\0", "\ud800"],
)
def test_a_browser_cannot_name_a_path_a_model_or_a_revision(browser, sql, name):
    Path("mine.toml").write_text('name = "mine"\nmodel = "ollama:qwen3"\n')

    refused = ask(browser, candidate=name)

    assert (refused.status_code, count(sql, "jobs")) == (400, 0)


@pytest.mark.parametrize(
    "wrong", [{"suite": "../x"}, {"suite": "\0"}, {"repeats": 0}, {"maxCostUsd": "nan"}, {"x": 1}]
)
def test_a_bad_wish_is_refused_by_the_route_and_explained_by_the_form(browser, wrong):
    form = browser.get("/experiments/new", params=wrong)

    assert ask(browser, **wrong).status_code == 400
    assert (form.status_code, "Start comparison" in form.text) == (200, False)


def test_a_workbench_that_only_shows_starts_resumes_and_cancels_nothing(lab, browser):
    address = f"/api/experiments/{ask(browser).json()['id']}"
    showing = replace(lab, settings=lab.settings.model_copy(update={"local_execution": False}))

    with workbench(showing) as reader:
        changes = [reader.send_json(f"{address}/{verb}", "{}") for verb in ("cancel", "resume")]

        assert {each.status_code for each in [ask(reader, requestId="two"), *changes]} == {403}
        assert reader.get(address).json()["status"] == "running"


def test_the_stream_follows_an_experiment_to_its_answer_and_settles(lab, browser):
    address = f"/api/experiments/{ask(browser).json()['id']}"

    with browser.events(f"{address}/stream") as events:
        _, waiting = next(events)
        with working(lab):
            *snapshots, last = events

    assert "No worker is running" in waiting["fragments"]["finding"]
    assert last[0] == "settled"
    assert snapshots[-1][1]["comparisons"][0]["difference"] == -0.5


def test_the_form_offers_the_previous_version_once_a_file_has_been_edited(lab, browser):
    file = Path("agents/mine.toml")
    file.parent.mkdir()
    file.write_text('name = "mine"\nmodel = "ollama:qwen3"\n')
    assert ask(browser, candidate="mine").status_code == 202
    before = browser.get("/experiments/new").text
    file.write_text('name = "mine"\nmodel = "ollama:llama4"\n')

    started = ask(browser, requestId="two", baseline="mine@previous", candidate="mine").json()

    assert "mine@previous" not in before
    assert "mine@previous" in browser.get("/experiments/new").text
    page = browser.get(f"/experiments/{started['id']}").text
    assert re.search(r"<del>model = .*qwen3.*</del>\s*<ins>model = .*llama4", page)


def test_side_by_side_warns_of_different_cases_and_explains_an_unknown_run(lab, browser):
    left, right = (run(lab, case).header.id for case in ("no-logs", "missing-config"))

    both = browser.get("/side-by-side", params={"left": left[:8], "right": right})

    assert "different cases or seeds" in both.text
    assert browser.get("/side-by-side", params={"left": left, "right": "zz"}).status_code == 404


def test_the_grid_puts_regressions_first_and_pairs_the_repeat_that_shows_each():
    outcomes = {
        "same": ([1, 1], [1, 1]),
        "hard": ([0, 0], [0, 0]),
        "up": ([1, 0], [1, 1]),
        "down": ([1, 1], [1, 0]),
    }
    attempts = [
        Attempt(agent=agent, case=case, repeat=n, passed=passed, run_id=f"{agent}-{case}-{n}")
        for case, both in outcomes.items()
        for agent, passes in zip(("old", "new"), both, strict=True)
        for n, passed in enumerate(passes, start=1)
    ]

    rows = grid_rows(analyse(["old", "new"], attempts))

    assert [(row.case.case, row.shift) for row in rows] == [
        ("down", "regressed"),
        ("up", "improved"),
        ("hard", ""),
        ("same", ""),
    ]
    assert [row.pair for row in rows[:2]] == [
        ("old-down-2", "new-down-2"),
        ("old-up-2", "new-up-2"),
    ]


def test_the_diff_follows_instructions_through_a_rename_and_shows_no_path():
    def version(file, text):
        definition = AgentDefinition(name="mine", model="ollama:qwen3", instructions=file)
        return Agent(definition=definition, files={file: text})

    old, new = version("/home/a/old.md", "Read.\n-- Act.\n"), version("new.md", "Read.\n++ Wait.\n")

    [part] = agent_diff(old, new)

    assert part.name == "Instructions"
    assert part.lines == [("same", "Read."), ("removed", "-- Act."), ("added", "++ Wait.")]
    assert agent_diff(old, old) == []


def test_a_changed_event_leaves_its_run_unjudged_and_fails_the_gate(lab, browser, sql, agentlab):
    with working(lab):
        address = f"/experiments/{ask(browser, candidate='reference').json()['id']}"
        eventually(lambda: browser.get(f"/api{address}").json()["status"] == "completed")
    changed = load_run(lab, "latest").header.id
    rewrite_an_event(sql, changed)

    gated = agentlab("experiment", "show", "latest", "--fail-on", "worse", "--json")

    assert (gated.code, gated.json["complete"], gated.json["gate"]["passed"]) == (5, False, False)
    assert f"Seal mismatch.</strong> Run {changed[:8]}" in browser.get(address).text


def test_a_planned_fault_is_on_no_page_until_the_run_has_ended(lab, browser):
    answer = {"diagnosis": "-", "evidenceIds": [], "uncertainty": ""}
    with as_person(lab, "stale-rollback") as (started, tools):
        pages = [f"/runs/{started.id}", f"/api/runs/{started.id}"]
        pages.append(f"/side-by-side?left={started.id}&right={started.id}")
        tools.get("/get-deployment-state")
        during = [browser.get(page).text for page in pages]
        resolution = {"action": "none", "currentDeploymentId": "B"}
        tools.post(
            "/submit-answer",
            json={
                **answer,
                "resolution": resolution,
                "cause": {"kind": "unknown", "evidenceIds": []},
            },
        )

    assert not any("promoted C" in text for text in during)
    assert all("promoted C" in browser.get(page).text for page in pages)
