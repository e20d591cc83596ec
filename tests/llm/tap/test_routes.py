"""A program that is given a provider's key or address is tapped without asking."""

from pathlib import Path

import pytest

from tests.support.model_server import ModelServer, Raw, error, reply
from tests.support.tapped import KEY, puppet

OPENAI = 'env = ["OPENAI_API_KEY", "OPENAI_BASE_URL"]\n'
OK = reply("Fine.")


@pytest.fixture
def provider(monkeypatch):
    """A server that stands in for OpenAI, so that no tap can lead anywhere else."""

    def serving(*script):
        server = ModelServer(*script).__enter__()
        servers.append(server)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        return server

    servers = []
    yield serving
    for server in servers:
        server.__exit__()


@pytest.mark.parametrize("names", ['"OPENAI_API_KEY"', '"OPENAI_BASE_URL"'])
def test_an_outage_is_not_the_failure_of_a_program_with_no_tap_table(lab, provider, names):
    provider(error(503, "Away"))
    with puppet(lab, None, f"env = [{names}]") as agent:
        assert agent.ask().status_code == 503

    assert agent.ending == ("harness_fault", "model_unavailable")
    assert agent.saved.result.judgement.reason.startswith("127.0.0.1:")


def test_it_can_be_switched_off(lab, provider):
    server = provider(OK)
    with puppet(lab, None, f"{OPENAI}tap = false") as agent:
        agent.ask()
        agent.solve()

    assert (agent.url, agent.saved.verdict, agent.usage.model_calls) == (server.url, "pass", None)


def test_two_providers_are_counted_together_and_each_gets_only_its_own(lab, provider, monkeypatch):
    openai = provider(OK)
    with ModelServer(OK) as anthropic:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", anthropic.url.removesuffix("/v1"))
        with puppet(lab, None, 'env = ["OPENAI_API_KEY", "ANTHROPIC_BASE_URL"]') as agent:
            agent.ask()
            agent.http.post(f"{agent.anthropic_url}/v1/messages", json={"model": "scripted"})

    assert [each.path for each in openai.requests] == ["/v1/chat/completions"]
    assert [each.path for each in anthropic.requests] == ["/v1/messages"]
    assert (agent.usage.model_calls, agent.usage.input_tokens) == (2, 200)


def test_only_the_limits_that_were_set_apply(lab, provider):
    provider(OK)
    with puppet(lab, None, OPENAI) as free:
        assert {free.ask().status_code for _ in range(31)} == {200}
        free.solve()
    with puppet(lab, None, f"{OPENAI}[limits]\nmodel_calls = 30") as held:
        assert [held.ask().status_code for _ in range(31)][-2:] == [200, 402]

    assert (free.saved.verdict, free.usage.model_calls) == ("pass", 31)
    assert held.ending == ("fail", "limit_reached")


def test_other_paths_and_redirects_work_as_they_did_without_it(lab, provider):
    server = provider(Raw(307, headers={"Location": "/v1/responses"}), OK)
    with puppet(lab, None, OPENAI) as agent:
        agent.http.follow_redirects = True
        assert agent.ask().status_code == 200
        agent.http.get(agent.url.removesuffix("/v1") + "/api/tags")
        agent.solve()

    assert [each.path for each in server.requests[1:]] == ["/v1/responses", "/api/tags"]
    assert (agent.saved.verdict, agent.usage.input_tokens) == ("pass", None)


def test_nothing_is_claimed_of_calls_that_it_may_not_have_seen(lab, provider, monkeypatch):
    provider(OK)
    monkeypatch.setenv("MISTRAL_API_KEY", "made-up-0123456789")
    both = 'env = ["OPENAI_API_KEY", "MISTRAL_API_KEY"]'
    with puppet(lab, None, OPENAI) as silent:
        silent.solve()
    with puppet(lab, None, both) as partly:
        partly.ask()
        partly.solve()

    for agent in (silent, partly):
        assert agent.saved.verdict == "pass"
        assert (agent.usage.model_calls, agent.usage.cost_usd) == (None, None)


@pytest.mark.parametrize(("calls", "verdict"), [(1, "pass"), (0, "harness_fault")])
def test_a_cost_limit_holds_only_if_the_program_uses_the_tap(lab, provider, calls, verdict):
    provider(OK)
    priced = f"{OPENAI}[price]\ninput = 1.0\noutput = 1.0"
    with puppet(lab, None, priced, max_cost_usd=1) as agent:
        for _ in range(calls):
            agent.ask()
        agent.solve()

    assert agent.saved.verdict == verdict


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".env", "OPENAI_BASE_URL=http://gateway.example/v1"),
        ("ask.sh", 'url="${OPENAI_BASE_URL:-http://gateway.example/v1}"'),
    ],
)
def test_a_program_with_an_address_of_its_own_is_left_alone(agentlab, provider, name, text):
    server = provider(OK)
    Path("mine").mkdir()
    Path("mine/ask.sh").write_text("")
    Path("mine", name).write_text(text)
    with Path("mine/ask.sh").open("a") as script:
        script.write('\necho "told: [$OPENAI_BASE_URL]" >&2')
    Path("mine/agent.toml").write_text(
        'name = "mine"\ncommand = ["sh", "ask.sh"]\nenv = ["OPENAI_API_KEY"]'
    )
    given = {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": server.url}

    assert "told: []" in agentlab("run", "missing-config", "--agent", "mine", **given).stdout


def test_an_experiment_that_saw_no_call_does_not_say_that_nothing_was_spent(agentlab, provider):
    Path("quiet.toml").write_text(
        'name = "quiet"\ncommand = ["true"]\n'
        f'[tap]\nupstream = "{provider(OK).url}"\nvariable = "OPENAI_BASE_URL"'
    )
    case = ("--case", "missing-config", "--repeats", 1)
    report = agentlab("compare", "quiet.toml", "reference", *case, "--json").json

    assert report["progress"]["metered"] is False
