"""Chat streams as real servers send them, through the tap."""

import gzip
import json

import pytest

from agentlab.core.events import ModelReplied
from tests.support.model_server import ModelServer, Raw, error, events, reply, stream
from tests.support.tapped import puppet

COUNTED = events("openai-chat", reply("Fine."))
WITHOUT_USAGE = b"".join([*COUNTED[:-2], COUNTED[-1]])


@pytest.mark.parametrize(
    "step",
    [
        stream(*COUNTED),
        stream(*(bytes([byte]) for byte in b"".join(COUNTED))),
        stream(gzip.compress(b"".join(COUNTED)), headers={"Content-Encoding": "gzip"}),
        Raw(200, b"".join(COUNTED), {"Content-Type": "text/event-stream"}),
    ],
    ids=["by event", "by byte", "compressed", "with a length"],
)
def test_the_tap_asks_for_usage_and_only_a_program_that_asked_sees_it(lab, step):
    with ModelServer(step) as server, puppet(lab, server.url) as agent:
        assert agent.ask(stream=True).content == WITHOUT_USAGE
        asked = agent.ask(stream=True, stream_options={"include_usage": True})

    assert asked.content == b"".join(COUNTED)
    assert server.requests[0].body == server.requests[1].body
    assert agent.usage.input_tokens == 200


def test_a_server_that_refuses_the_option_gets_the_programs_own_request(lab):
    def strict(request):
        refused = "stream_options" in request.body
        return error(422, "stream_options: not permitted") if refused else reply("Fine.")

    with ModelServer(strict) as server, puppet(lab, server.url) as agent:
        assert agent.ask(stream=True).status_code == 200

    assert (agent.ending, agent.usage.model_calls) == (("fail", "no_answer"), 1)


@pytest.mark.parametrize("index", [{}, {"index": 0}], ids=["no index", "all 0"])
@pytest.mark.parametrize("with_ids", [True, False])
def test_each_streamed_call_and_text_in_a_list_is_recorded(lab, index, with_ids):
    deltas = [{"content": [{"type": "thinking", "thinking": []}, {"type": "text", "text": "Hi"}]}]
    for at in "AB":
        first = {"function": {"name": "look", "arguments": '{"at": '}}
        first |= {"id": at} if with_ids else {}
        rest = {"function": {"arguments": f'"{at}"}}'}}
        deltas += [{"tool_calls": [index | piece]} for piece in (first, rest)]
    chunks = [f"data: {json.dumps({'choices': [{'delta': each}]})}\n\n" for each in deltas]
    with (
        ModelServer(stream("".join(chunks).encode(), b"data: [DONE]\n\n")) as server,
        puppet(lab, server.url) as agent,
    ):
        agent.ask(stream=True)

    [said] = agent.events(ModelReplied)
    assert said.text == "Hi"
    assert [each.arguments for each in said.tool_calls] == ['{"at": "A"}', '{"at": "B"}']
