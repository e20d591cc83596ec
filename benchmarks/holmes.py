"""HolmesGPT solving `missing-config` over MCP, both ways of ending, on a scripted model.

Run it from the checkout's root, with `holmes` on PATH: scripts/test benchmarks/holmes.py -s
"""

import json
import shutil

import pytest

from agentlab.catalogue.agents import find_agent
from tests.conftest import (  # noqa: F401
    _apart_from_the_users_own_lab,
    database_url,
    databases,
    lab,
    server_url,
)
from tests.support.investigators import LOOK, right_answer
from tests.support.model_server import ModelServer, call, reply
from tests.support.runs import run
from tests.support.tapped import KEY, example


def model(request):
    """It knows the answer, but has to find the ID of its evidence in what HolmesGPT relays."""
    messages = request.body["messages"]
    if "tools" not in request.body:  # The lab, asking for the prose to be read.
        return reply(json.dumps(right_answer([messages[-1]["content"].split()[-1]])))
    results = [message["content"] for message in messages if message["role"] == "tool"]
    if not results:
        return reply(LOOK)
    logs, _ = json.JSONDecoder().raw_decode(results[0], results[0].index('{"logs"'))
    cited = next(log["id"] for log in logs["logs"] if log["level"] == "error")
    if len(results) == 1 and "Do not call submit_answer" not in json.dumps(messages):
        return reply(call("submit_answer", right_answer([cited])))
    return reply(f"Deployment B failed to start because DATABASE_URL is missing. See {cited}")


@pytest.mark.parametrize("file", ["agent.toml", "prose.toml"])
def test_holmes_passes(lab, monkeypatch, file):  # noqa: F811
    assert shutil.which("holmes"), "Install holmesgpt 0.45.0, and put `holmes` on PATH."
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with ModelServer(model) as server:
        saved = run(lab, agent=find_agent(str(example("holmes", server) / file)))

    result = saved.result
    own = [request for request in server.requests if "tools" in request.body]
    offered = {tool["function"]["name"] for request in own for tool in request.body["tools"]}
    print(f"\n{file}: {saved.verdict}; {result.usage}; tools offered: {sorted(offered)}")
    assert saved.verdict == "pass", saved.trace.events
    assert offered == {"get_logs", "submit_answer"}
    assert (result.usage.model_calls, result.usage.input_tokens) == (len(own), 100 * len(own))
    assert (result.extraction is not None) == (file == "prose.toml")
