"""`export --otlp`, against a real OTLP/HTTP receiver on loopback."""

import json
import socket
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp

from agentlab.core.events import ModelReplied, ModelRequested, Receipt
from agentlab.core.instants import nanoseconds
from agentlab.reports.otlp import wire
from tests.support.forging import with_triggers_off
from tests.support.investigators import scripted, solving
from tests.support.model_server import ModelServer
from tests.support.own_agents import write_program
from tests.support.runs import run
from tests.support.trying import PRICED, carry_out, draft

PROTOBUF = "application/x-protobuf"
ODD = "NUL \0, lone \udc00, emoji 😀 " + "long " * 2_000


class Receiving(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append((self.path, self.headers, body))
        for resource in otlp.ExportTraceServiceRequest.FromString(body).resource_spans:
            self.server.spans += resource.scope_spans[0].spans
        status, kind, reply = self.server.reply
        if self.server.first:
            status, retry_after = self.server.first.pop(0)
            if status is None:
                return
        self.send_response(status)
        if status != self.server.reply[0] and retry_after:
            self.send_header("Retry-After", retry_after)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setattr("agentlab.reports.otlp.sending.FIRST_BACKOFF_SECONDS", 0.001, raising=False)
    with HTTPServer(("127.0.0.1", 0), Receiving) as server:
        server.requests, server.spans, server.reply = [], [], (200, PROTOBUF, b"")
        server.first = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def values(holder):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in holder.attributes}


def named(receiver, start):
    return [span for span in receiver.spans if span.name.startswith(start)]


def test_a_models_run_arrives_whole_at_its_own_times(lab, cli, receiver):
    with ModelServer(*solving(text=ODD)) as server:
        saved = run(lab, agent=scripted(server, **PRICED))
    limits = {"OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT": "5", "OTEL_TRACES_SAMPLER": "always_off"}

    assert cli("export", "latest", "--otlp", receiver.url, **limits).code == 0

    def events(kind):
        return [event for event in saved.trace.events if isinstance(event, kind)]

    (root,), chats = named(receiver, "invoke_agent"), named(receiver, "chat scripted")
    assert [(span.start_time_unix_nano, span.end_time_unix_nano) for span in chats] == [
        (nanoseconds(asked.at), nanoseconds(replied.at))
        for asked, replied in zip(events(ModelRequested), events(ModelReplied), strict=True)
    ]
    last, (receipt,) = values(chats[1]), events(Receipt)
    assert (last["gen_ai.usage.input_tokens"], last["agentlab.usage.cost_usd"]) == (100, 0.01)
    *_, result = json.loads(last["gen_ai.input.messages"])
    assert json.loads(result["parts"][0]["response"]) == receipt.body
    tool = values(named(receiver, "execute_tool get_logs")[0])
    assert json.loads(tool["gen_ai.tool.call.result"]) == receipt.body
    assert tool["gen_ai.tool.call.id"] == result["parts"][0]["id"]
    assert json.loads(values(root)["output.value"])["diagnosis"] == ODD
    checks = [values(each) for each in root.events if each.name == "gen_ai.evaluation.result"]
    assert [each["gen_ai.evaluation.score.label"] for each in checks] == ["pass"] * 7


def test_unknown_usage_is_absent(lab, cli, receiver):
    with ModelServer(*solving(usage=None)) as server:
        run(lab, agent=scripted(server))

    assert cli("export", "latest", "--otlp", receiver.url).code == 0

    keys = {key for span in receiver.spans for key in values(span) if ".usage." in key}
    assert keys == {"agentlab.usage.model_calls", "agentlab.usage.tool_calls"}


def test_sending_again_gives_the_same_spans_however_they_are_batched(
    lab, cli, receiver, monkeypatch
):
    run(lab, agent="silent")
    cli("export", "latest", "--otlp", receiver.url + "/")
    first, receiver.spans = receiver.spans, []
    monkeypatch.setattr(wire, "BATCH_BYTES", 1)

    cli("export", "latest", "--otlp", receiver.url + "/v1/traces")

    assert receiver.spans == first
    assert [path for path, *_ in receiver.requests] == ["/v1/traces"] * (1 + len(first))
    assert len({span.span_id for span in first}) == len(first)
    assert first[0].name == "invoke_agent silent (rule-based)"
    assert named(receiver, "verdict: fail")


def test_a_crash_sends_no_path_of_this_machine(lab, cli, receiver, tmp_path):
    run(lab, agent=write_program(f"open({str(tmp_path / 'absent')!r})"))

    assert cli("export", "latest", "--otlp", receiver.url).code == 0

    ((*_, body),) = receiver.requests
    assert [path for path in (str(tmp_path), sys.prefix) if path.encode() in body] == []


def test_an_experiment_is_sent_only_if_asked_and_intact(lab, sql, cli, receiver):
    experiment = carry_out(lab, draft("reference", "silent")).id
    cli("run", "no-logs", OTEL_EXPORTER_OTLP_ENDPOINT=receiver.url, OTEL_TRACES_EXPORTER="otlp")
    assert receiver.requests == []

    sent = cli("export", experiment, "--otlp", receiver.url, "--json").json
    traces = [each["traceId"] for each in sent["traces"]]
    assert [span.trace_id.hex() for span in named(receiver, "invoke_agent")] == traces
    (attempts,) = sql.execute("SELECT count(*) FROM attempts").fetchone()
    assert len(set(traces)) == attempts > 1

    last = sent["traces"][-1]["runId"]
    with_triggers_off(sql, "UPDATE runs SET agent_name = 'other' WHERE id = %s", last)
    assert [cli("export", x, "--otlp", receiver.url).code for x in (experiment, last)] == [5, 5]
    assert len(receiver.requests) == attempts


def test_what_otlp_calls_retryable_is_sent_again_and_nothing_else(lab, cli, receiver):
    run(lab)

    def export(*first):
        receiver.first, receiver.requests = list(first), []
        code = cli("export", "latest", "--otlp", receiver.url).code
        assert len({body for *_, body in receiver.requests}) == 1
        return code, len(receiver.requests)

    assert export((503, None), (429, "soon"), (502, None), (504, None)) == (0, 5)
    assert export((None, None)) == (0, 2)
    assert export(*[(503, None)] * 9) == (3, 5)
    assert [export((status, None)) for status in (500, 400)] == [(3, 1), (3, 1)]
    assert export((503, "Fri, 01 Jan 2100 00:00:00 GMT")) == export((429, "3600")) == (3, 1)
    began = time.monotonic()
    assert export((503, "1")) == (0, 2) and time.monotonic() - began >= 1


def test_each_failure_is_explained_without_the_key(lab, cli, receiver, monkeypatch):
    run(lab)
    partial = otlp.ExportTraceServiceResponse(partial_success={"rejected_spans": 2})

    def fails(url, code, saying, headers="Authorization=Bearer%20sk-hidden"):
        done = cli("export", "latest", "--otlp", url, OTEL_EXPORTER_OTLP_HEADERS=headers)
        assert (done.code, saying in done.stderr) == (code, True), done.stderr
        assert "sk-hidden" not in done.stdout + done.stderr

    for receiver.reply, code, saying in [
        ((401, "text/plain", b"bad key sk-hidden"), 4, "Check the key"),
        ((404, "text/plain", b""), 4, "answered 404"),
        ((200, "text/html", b"<p>Welcome"), 4, "did not reply as OTLP"),
        ((200, PROTOBUF, partial.SerializeToString()), 3, "rejected 2 spans"),
        ((503, "text/plain", b"full"), 3, "503: full"),
    ]:
        fails(receiver.url, code, saying)
    assert receiver.requests[0][1]["Authorization"] == "Bearer sk-hidden"
    fails(receiver.url, 4, "Entry 1", headers="Bearer sk-hidden")
    fails(receiver.url.replace("//", "//me:sk-hidden@"), 4, "no password")
    fails(receiver.url.removeprefix("http://"), 4, "not an http")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        fails(f"http://127.0.0.1:{deaf.getsockname()[1]}", 3, "gave no reply")
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk", None)
    fails(receiver.url, 4, "[otel]")
