"""A key goes only to its own provider, or to the server that the user named it for."""

from pathlib import Path

import pytest

from tests.support.investigators import options, solving
from tests.support.model_server import ModelServer

KEY = "sk-test-4f9a1c77e2b84d0aa6c3"
USUAL = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "OPENROUTER_API_KEY", "OLLAMA_API_KEY")


def sent(server):
    assert server.requests
    return KEY in repr(server.requests)


@pytest.mark.parametrize("provider", ["openai", "anthropic", "openrouter", "ollama"])
def test_no_usual_key_goes_to_a_base_url_on_loopback(cli, provider):
    Path(".env").write_text("".join(f"{name}={KEY}\n" for name in USUAL))
    for command in (["run", "missing-config"], ["doctor"], ["review", "latest"]):
        with ModelServer(*solving()) as server:
            cli(*command, "--model", f"{provider}:a/b", "--base-url", server.url)
        assert not sent(server)


def test_a_key_named_for_one_server_does_not_follow_base_url_to_another(cli):
    with ModelServer(*solving()) as own, ModelServer(*solving()) as other:
        Path("a.toml").write_text(
            f'name = "a"\nmodel = "openai-chat:m"\nbase_url = "{own.url}"\napi_key_env = "MINE"'
        )
        for server in (own, other):
            cli("run", "missing-config", "--agent", "a.toml", "--base-url", server.url, MINE=KEY)

    assert (sent(own), sent(other)) == (True, False)


def test_the_usual_key_goes_where_the_providers_own_variable_points(cli):
    with ModelServer(*solving()) as named, ModelServer(*solving()) as other:
        for server in (named, other):
            given = {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": named.url}
            cli("run", "missing-config", *options(server), **given)

    assert (sent(named), sent(other)) == (True, False)
