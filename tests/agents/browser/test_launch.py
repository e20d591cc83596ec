"""All that is refused before a browser starts."""

import asyncio
import json
import sys
from pathlib import Path

import httpx2
import pytest

from agentlab.agents.browser import chromium
from agentlab.agents.browser.chromium import find_chromium
from agentlab.cases.catalogue import load_case
from agentlab.catalogue.agents import SAMPLE_APP, SAMPLE_FOLDER, find_agent, list_agents
from agentlab.core.agents import AgentDefinition
from agentlab.core.errors import BadInput
from agentlab.core.settings import Settings
from agentlab.runner.admission import check_case, check_runnable
from agentlab.runner.case_check import missing_requirements
from agentlab.runner.job_context import open_worker_server
from agentlab.trials.lifecycle import gateway_for_trials, start_trial
from agentlab.upkeep.doctor import check_up
from tests.support.apps import CASE, KEY, MODEL, own_app, tap
from tests.support.own_agents import write_program


@pytest.fixture(autouse=True)
def _any_program_as_the_browser(monkeypatch):
    monkeypatch.setenv("AGENTLAB_CHROMIUM", sys.executable)


def admit(name):
    check_runnable(find_agent(name))


@pytest.mark.parametrize(
    "key",
    [
        *("", " ", "sk-short", "your-api-key-goes-here", "sk-xxxxxxxxxxxxxxxxxxxxxxxx"),
        *("<paste the key from the console>", "${OPENAI_API_KEY_PROD}", "MOCK_KEY_0123456789"),
    ],
)
def test_a_live_run_refuses_a_missing_or_placeholder_key(key, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key)

    with pytest.raises(BadInput, match="declared live, and OPENAI_API_KEY"):
        admit(own_app(MODEL + tap()))


def test_both_of_the_starters_agents_can_run_and_a_key_may_be_in_dot_env(agentlab):
    Path(".env").write_text(f"OPENAI_API_KEY={KEY}testQ")
    assert agentlab("agent", "new", "chat", "--kind", "browser").code == 0

    admit("chat")
    admit("agents/chat/live.toml")
    assert find_agent("agents/chat/live.toml").definition.app.live
    assert "rule-based" in find_agent("chat").definition.description


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        (MODEL, r"needs a \[tap\]"),
        ("[app]\nlive = true\n" + tap(), "add OPENAI_API_KEY to `env`"),
        ('answer = "stdout"\n', "not for a `browser` agent"),
        ("isolate = true\n", "cannot run in the sandbox"),
        ('python = "own:Own"\n', "not both"),
        ("[app]\ncheck_seconds = 0\n", "check_seconds"),
        ('[app]\nhome = "\\u0000"\n', "home"),
    ],
)
def test_a_mistake_in_the_file_is_named(tables, message):
    with pytest.raises(BadInput, match=message):
        admit(own_app(tables))


def test_a_missing_class_is_found_before_anything_starts():
    Path("agents", own_app(), "own.py").write_text("")

    with pytest.raises(BadInput, match="there is no class Own in own"):
        admit("mine")


@pytest.mark.parametrize(
    "home", ["homes", "../../../away/../project/new", "../../../link/new", str(SAMPLE_FOLDER / "a")]
)
def test_a_home_inside_a_checkout_is_refused_however_it_is_spelt(home, monkeypatch):
    for folder in ("project/.git", "away"):
        Path(folder).mkdir(parents=True)
    Path("link").symlink_to("project")
    monkeypatch.chdir("project")

    admit(own_app('[app]\nhome = "../../../away/new"\n', name="outside"))
    with pytest.raises(BadInput, match="home would lie inside the checkout"):
        admit(own_app(f'[app]\nhome = "{home}"\n'))


def test_the_budgets_have_their_own_defaults_and_survive_being_stored():
    usual = find_agent(SAMPLE_APP).definition
    own = find_agent(own_app("[limits]\ntokens = 900_000\nseconds = 300\n"))

    assert (usual.app.check_seconds, usual.limits.tokens) == (180, 250_000)
    assert usual.limits.seconds > 4 * 180
    stored = AgentDefinition.model_validate(json.loads(own.manifest)["definition"])
    assert (stored.limits.seconds, stored.limits.input_tokens) == (300, 900_000)
    assert own.model_copy(update={"definition": stored}).ref == own.ref


def test_nothing_that_could_report_for_itself_may_attempt_the_suite(lab):
    case, model = load_case(CASE), find_agent("ollama:qwen3")
    others = map(find_agent, ["reference", "hasty", "constant", write_program("")])

    for agent in (model, *others):
        with pytest.raises(BadInput, match="only a `browser` agent can attempt it"):
            check_case(case, [find_agent(SAMPLE_APP), agent], lab.settings)
    with pytest.raises(BadInput, match="person is not one"):
        start_trial(lab, case, 0)
    with pytest.raises(BadInput, match="cannot call the tools of missing-config"):
        check_case(load_case("missing-config"), [find_agent(SAMPLE_APP)], lab.settings)


def test_the_port_of_an_apps_tap_leads_to_no_tool(lab):
    class Tap:
        base_path = "/v1"

    async def main():
        async with (
            open_worker_server(gateway_for_trials(lab)) as board,
            board.serve_tap_on_own_port(Tap()) as url,
            httpx2.AsyncClient(trust_env=False, verify=False) as http,
        ):
            origins = (board.url, url.partition("/tap/")[0])
            return [(await http.get(f"{each}/api/tools")).status_code for each in origins]

    assert asyncio.run(main()) == [401, 404]


def test_chromium_is_found_by_the_setting_then_on_the_path_then_in_the_usual_places(monkeypatch):
    places = [
        "own/browser",
        "bin/chromium",
        "Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
        "downloads/chromium-1/chrome-linux/chrome",
    ]
    for place in map(Path, places):
        place.parent.mkdir(parents=True)
        place.touch(0o755)
    monkeypatch.setattr(chromium, "_MAC_FOLDERS", ["Applications"])
    monkeypatch.setenv("PATH", "bin")
    monkeypatch.setenv("PLAYWRIGHT_BROWSERS_PATH", "downloads")
    monkeypatch.setenv("AGENTLAB_CHROMIUM", places[0])

    for place in map(Path, places):
        assert find_chromium() == str(place.absolute())
        place.unlink()
        monkeypatch.setenv("AGENTLAB_CHROMIUM", "")
    with pytest.raises(BadInput, match="none was found"):
        find_chromium()


@pytest.mark.parametrize(
    ("lacking", "advice"), [("playwright", r"'.[browser]'"), ("chromium", "AGENTLAB_CHROMIUM")]
)
def test_a_machine_without_a_browser_is_told_so_and_is_otherwise_sound(
    lacking, advice, monkeypatch, tmp_path, no_sandbox
):
    monkeypatch.setitem(sys.modules, lacking, None)
    monkeypatch.setenv("AGENTLAB_CHROMIUM", "absent")

    findings = {each.name: each for each in check_up(Settings(home=tmp_path), None, None)}

    assert findings["Browser"].ok and advice in findings["Browser"].detail
    assert findings["Agents"].ok
    cases = [load_case(CASE), load_case("missing-config")]
    assert list(missing_requirements(cases, Settings(home=tmp_path))) == [CASE]
    assert SAMPLE_APP in [each.name for each in list_agents()]
    with pytest.raises(BadInput) as refusal:
        admit(SAMPLE_APP)
    assert advice in str(refusal.value)
