import subprocess
import sys
from datetime import date

import pytest

from agentlab.core.agents import AgentDefinition
from agentlab.core.errors import BadInput
from agentlab.llm.providers import resolve

KEY = "sk-test-4f9a1c77e2b84d0aa6c3"
ELSEWHERE = "https://models.example/v1"


def endpoint(model="openai:m", environment=None, **keys):
    environment = {"OPENAI_API_KEY": KEY} if environment is None else environment
    return resolve(AgentDefinition(name="a", model=model, **keys), environment)


@pytest.mark.parametrize(
    ("model", "fix"),
    [
        ("gpt-6.1-terra", "provider:model"),
        ("openai:", "provider:model"),
        ("qwen3:8b", "ollama"),
        ("groq:llama", "openai-chat:MODEL"),
        ("openrouter:gpt-6.1-terra", "MAKER/MODEL"),
        ("openai:m", "Export OPENAI_API_KEY"),
        ("anthropic:m", "Export ANTHROPIC_API_KEY"),
        ("openrouter:a/m", "Export OPENROUTER_API_KEY"),
        ("vercel:a/m", "Export AI_GATEWAY_API_KEY"),
    ],
)
def test_a_model_that_cannot_be_reached_names_its_fix(model, fix, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)

    with pytest.raises(BadInput, match=fix):
        endpoint(model, {})


def test_a_missing_sdk_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "anthropic", None)

    with pytest.raises(BadInput, match=r"pydantic-ai-slim\[anthropic\]"):
        endpoint("anthropic:m")


def test_a_named_variable_must_be_set_even_with_a_base_url():
    with pytest.raises(BadInput, match="MY_KEY"):
        endpoint(base_url=ELSEWHERE, api_key_env="MY_KEY")


@pytest.mark.parametrize("key", ["sk-one\nsk-two", "Bearer sk-one", "“sk-one”"])
def test_a_key_that_no_header_can_hold_is_refused_without_being_shown(key):
    with pytest.raises(BadInput, match="OPENAI_API_KEY") as raised:
        endpoint(environment={"OPENAI_API_KEY": key})

    assert "sk-one" not in str(raised.value)


def test_a_key_is_trimmed_and_credentials_stay_out_of_the_repr():
    found = endpoint(environment={"OPENAI_API_KEY": f"{KEY}\r\n", "HTTPS_PROXY": "u:hunter2@p:1"})

    assert (found.key, found.proxy) == (KEY, "http://u:hunter2@p:1")
    assert KEY not in repr(found) and "hunter2" not in repr(found)


def test_the_usual_key_goes_to_another_host_only_when_asked():
    assert endpoint(base_url="https://api.openai.com:443/v1").key == KEY
    for other in ("http://localhost:4000", "http://api.openai.com", "https://api.openai.com:8443"):
        assert endpoint(base_url=other).key is None
    assert endpoint(base_url=ELSEWHERE).key is None
    assert endpoint(base_url=ELSEWHERE, api_key_env="OPENAI_API_KEY").key == KEY
    paired = endpoint(environment={"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": ELSEWHERE})
    assert (paired.url, paired.key) == (ELSEWHERE, KEY)


def test_an_address_variable_may_hold_no_credential():
    with pytest.raises(BadInput, match="OPENAI_BASE_URL") as raised:
        endpoint(environment={"OPENAI_BASE_URL": "https://me:hunter2@models.example"})

    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("model", "given", "url"),
    [
        ("ollama:m", None, "http://127.0.0.1:11434/v1"),
        ("ollama:m", "http://box:11434/", "http://box:11434/v1"),
        ("openai-chat:m", f"{ELSEWHERE}/chat/completions", ELSEWHERE),
        ("anthropic:m", ELSEWHERE, "https://models.example"),
    ],
)
def test_an_address_is_read_as_people_paste_it(model, given, url):
    assert endpoint(model, {}, base_url=given).url == url


@pytest.mark.parametrize("host", ["127.0.0.2", "localhost", "[::1]", "0.0.0.0", "a.corp.example"])
def test_loopback_and_exempt_hosts_skip_the_proxy(host):
    environment = {"ALL_PROXY": "http://proxy.example", "no_proxy": ".corp.example"}

    assert endpoint(environment=environment, base_url=f"http://{host}:1/v1").proxy is None


def test_openai_itself_gets_the_newer_name_for_the_cap():
    assert endpoint("openai-chat:m").cap_field == "max_completion_tokens"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"temprature": 0}, "`temprature` is not a known key"),
        ({"temperature": "0.2"}, "`temperature`"),
        ({"max_tokens": 0}, "`max_tokens`"),
        ({"max_tokens": True}, "`max_tokens`"),
        ({"max_tokens_field": "max_tokens"}, "openai-chat"),
        ({"extra_headers": {"X-Key": KEY}}, "credential"),
        ({"extra_body": {"gateway": [{"apiKey": KEY}]}}, "credential"),
        ({"extra_body": {"max_completion_tokens": 10**6}}, "output cap"),
        ({"extra_body": {"n": 8}}, "output cap"),
        ({"extra_body": {"stream": True}}, "set by the lab"),
        ({"extra_body": {"day": date(2026, 1, 1)}}, "JSON"),
    ],
)
def test_wrong_or_unsafe_settings_are_refused(settings, cause):
    with pytest.raises(BadInput, match=cause) as raised:
        endpoint(settings=settings)

    assert KEY not in str(raised.value)


def test_naming_a_model_imports_no_sdk():
    code = "import sys, agentlab.agents.model_agent, agentlab.llm.model_call; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    assert not {"pydantic_ai", "openai", "anthropic", "genai_prices"} & set(loaded)


@pytest.mark.parametrize(
    ("url", "settings", "seconds"),
    [
        ("http://127.0.0.1:8080/v1", {}, 301),
        ("http://127.0.0.1:8080/v1", {"timeout": 20}, 20),
        ("https://models.example/v1", {}, 240),
    ],
)
def test_only_a_remote_server_is_blamed_for_a_slow_reply_unless_told(url, settings, seconds):
    definition = AgentDefinition(name="a", model="openai-chat:m", base_url=url, settings=settings)

    assert resolve(definition, {}).tuning.timeout == seconds
