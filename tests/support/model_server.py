"""A scripted model, served over real HTTP in the OpenAI chat, Responses and Anthropic protocols.

    def answer(request):
        seen = request.results[-1]["logs"]
        return reply(call("submit_answer", {"evidenceIds": [seen[0]["id"]]}))

    with ModelServer(reply(call("get_logs", {"deploymentId": "B"})), answer) as server:
        ...  # model = "openai-chat:scripted", base_url = server.url

Each request takes the next step, and the last step repeats. A step is a `reply` (spelt in the
protocol that was asked, and streamed if that was asked), a `Raw`, a JSON body, a `Held` step or a
function of the request. `billed` holds the usage of every `reply` that was served.
"""

import gzip
import json
import sys
import threading
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

PROTOCOLS = ["openai-chat", "openai-responses", "anthropic"]
"""Each is also a provider's name, so `f"{protocol}:scripted"` is a model."""

_PATHS = dict(
    zip(["/v1/chat/completions", "/v1/responses", "/v1/messages"], PROTOCOLS, strict=True)
)
_serial = count(1)


@dataclass(frozen=True)
class Call:
    name: str
    arguments: object
    id: str | None


@dataclass(frozen=True)
class Usage:
    input: int = 100
    output: int = 10
    cached: int = 0


@dataclass(frozen=True)
class Reply:
    text: str
    calls: tuple[Call, ...]
    usage: Usage | None


@dataclass(frozen=True)
class Raw:
    """Exactly this response. A body that is not bytes goes as JSON; no status means a hang-up."""

    status: int | None
    body: object = b""
    headers: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Chunks:
    """A body sent piece by piece. A `Held` among them pauses it, and None breaks it off."""

    pieces: list


class Held:
    """A step that sets `reached`, then waits for `release()` or for the server to stop."""

    def __init__(self, step=None):
        self.step = Raw(None) if step is None else step
        self.reached = threading.Event()
        self.released = threading.Event()

    def release(self):
        self.released.set()

    def wait(self):
        self.reached.set()
        self.released.wait()


def call(name, arguments=None, *, id=None):
    """A tool call. Arguments given as a string are sent as they are."""
    return Call(name, {} if arguments is None else arguments, id)


def reply(*parts, usage=Usage()):
    """One message, of text and tool calls."""
    text = "".join(part for part in parts if isinstance(part, str))
    return Reply(text, tuple(part for part in parts if isinstance(part, Call)), usage)


def error(status, message, *, code=None, headers=None):
    return Raw(status, {"error": {"message": message, "code": code}}, headers or {})


def stream(*pieces, headers=None):
    return Raw(200, Chunks(list(pieces)), {"Content-Type": "text/event-stream", **(headers or {})})


def chat_body(reply):
    message = {"role": "assistant", "content": reply.text or None}
    if reply.calls:
        message["tool_calls"] = [
            {"id": _id(c), "type": "function", "function": _function(c)} for c in reply.calls
        ]
    finish = "tool_calls" if reply.calls else "stop"
    used = reply.usage
    return {
        "id": f"chatcmpl-{next(_serial)}",
        "object": "chat.completion",
        "created": 1_700_000_000,
        "model": "scripted",
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": used
        and {
            "prompt_tokens": used.input,
            "completion_tokens": used.output,
            "total_tokens": used.input + used.output,
            "prompt_tokens_details": {"cached_tokens": used.cached},
        },
    }


def responses_body(reply):
    text = {"type": "output_text", "text": reply.text, "annotations": []}
    message = {"type": "message", "id": f"msg_{next(_serial)}", "role": "assistant"}
    output = [{**message, "status": "completed", "content": [text]}] if reply.text else []
    output += [
        {"type": "function_call", "id": f"fc_{next(_serial)}", "call_id": _id(c), **_function(c)}
        for c in reply.calls
    ]
    used = reply.usage
    return {
        "id": f"resp_{next(_serial)}",
        "object": "response",
        "created_at": 1_700_000_000,
        "model": "scripted",
        "status": "completed",
        "error": None,
        "output": output,
        "usage": used
        and {
            "input_tokens": used.input,
            "output_tokens": used.output,
            "total_tokens": used.input + used.output,
            "input_tokens_details": {"cached_tokens": used.cached},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }


def anthropic_body(reply):
    content = [{"type": "text", "text": reply.text}] if reply.text else []
    content += [
        {"type": "tool_use", "id": _id(c), "name": c.name, "input": c.arguments}
        for c in reply.calls
    ]
    used = reply.usage
    return {
        "id": f"msg_{next(_serial)}",
        "type": "message",
        "role": "assistant",
        "model": "scripted",
        "content": content,
        "stop_reason": "tool_use" if reply.calls else "end_turn",
        "usage": used
        and {
            "input_tokens": used.input - used.cached,
            "output_tokens": used.output,
            "cache_read_input_tokens": used.cached,
        },
    }


BODIES = dict(zip(PROTOCOLS, [chat_body, responses_body, anthropic_body], strict=True))


def events(protocol, reply):
    """The reply as server-sent events, with its text and arguments each cut in two."""
    body = BODIES[protocol](reply)
    if protocol == "openai-chat":
        return [*(_event(chunk) for chunk in _chat_chunks(body)), b"data: [DONE]\n\n"]
    parts = _anthropic_events(body) if protocol == "anthropic" else _responses_events(body)
    return [f"event: {part['type']}\n".encode() + _event(part) for part in parts]


def _event(part):
    return f"data: {json.dumps(part, ensure_ascii=False)}\n\n".encode()


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _chat_chunks(body):
    [choice] = body["choices"]
    head = {**body, "object": "chat.completion.chunk", "usage": None}

    def chunk(delta, finish=None):
        return {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    yield chunk({"role": "assistant"})
    yield from (chunk({"content": half}) for half in _halves(choice["message"]["content"] or ""))
    for index, each in enumerate(choice["message"].get("tool_calls", ())):
        first, rest = _halves(each["function"]["arguments"])
        function = {**each["function"], "arguments": first}
        yield chunk({"tool_calls": [{**each, "index": index, "function": function}]})
        yield chunk({"tool_calls": [{"index": index, "function": {"arguments": rest}}]})
    yield chunk({}, choice["finish_reason"])
    if body["usage"]:
        yield {**head, "choices": [], "usage": body["usage"]}


def _responses_events(body):
    opening = {**body, "status": "in_progress", "output": [], "usage": None}
    yield {"type": "response.created", "response": opening}
    for index, item in enumerate(body["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        if item["type"] == "message":
            [text], at["content_index"] = item["content"], 0
            yield {"type": "response.output_item.added", **at, "item": {**item, "content": []}}
            yield {"type": "response.content_part.added", **at, "part": {**text, "text": ""}}
            kind, whole = "output_text", text["text"]
        else:
            yield {"type": "response.output_item.added", **at, "item": {**item, "arguments": ""}}
            kind, whole = "function_call_arguments", item["arguments"]
        for half in _halves(whole):
            yield {"type": f"response.{kind}.delta", **at, "delta": half}
        yield {"type": "response.output_item.done", **at, "item": item}
    yield {"type": "response.completed", "response": body}


def _anthropic_events(body):
    used = body["usage"]
    opening = {"content": [], "stop_reason": None, "usage": used and {**used, "output_tokens": 1}}
    yield {"type": "message_start", "message": {**body, **opening}}
    for index, block in enumerate(body["content"]):
        if block["type"] == "text":
            empty = {"text": ""}
            deltas = [{"type": "text_delta", "text": half} for half in _halves(block["text"])]
        else:
            empty, halves = {"input": {}}, _halves(json.dumps(block["input"]))
            deltas = [{"type": "input_json_delta", "partial_json": half} for half in halves]
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": body["stop_reason"]},
        "usage": used and {"output_tokens": used["output_tokens"]},
    }
    yield {"type": "message_stop"}


def _id(call):
    return f"call_{next(_serial)}" if call.id is None else call.id


def _function(call):
    given = call.arguments
    return {"name": call.name, "arguments": given if isinstance(given, str) else json.dumps(given)}


@dataclass(frozen=True)
class Request:
    """What the server received, with the conversation read alike in every protocol."""

    path: str
    headers: dict[str, str]
    body: dict
    content: bytes = b""

    @property
    def protocol(self):
        return _PATHS.get(self.path.partition("?")[0])

    @property
    def output_caps(self):
        names = ("max_tokens", "max_completion_tokens", "max_output_tokens")
        return {name: self.body[name] for name in names if name in self.body}

    @property
    def calls(self):
        """The history's tool calls, with their arguments exactly as sent."""
        found = []
        for item in self._items():
            if item.get("type") == "function":
                found.append(Call(**item["function"], id=item["id"]))
            elif item.get("type") == "function_call":
                found.append(Call(item["name"], item["arguments"], item["call_id"]))
            elif item.get("type") == "tool_use":
                found.append(Call(item["name"], item["input"], item["id"]))
        return found

    @property
    def results(self):
        """The history's tool results, parsed."""
        return [json.loads(text) for _, text in self._results()]

    @property
    def result_ids(self):
        return [id for id, _ in self._results()]

    def _results(self):
        for item in self._items():
            if item.get("role") == "tool":
                yield item["tool_call_id"], item["content"]
            elif item.get("type") == "function_call_output":
                yield item["call_id"], item["output"]
            elif item.get("type") == "tool_result":
                content = item["content"]
                yield (
                    item["tool_use_id"],
                    content if isinstance(content, str) else content[0]["text"],
                )

    def _items(self):
        for message in self.body.get("messages") or self.body["input"]:
            yield message
            yield from message.get("tool_calls", [])
            if isinstance(message.get("content"), list):
                yield from message["content"]


class ModelServer:
    """`url` ends in /v1 and serves as `base_url` for every protocol."""

    def __init__(self, *script, port=0, tls=None):
        self._port, self._tls = port, tls
        self.requests = []
        self.billed = []
        self._script = script
        self._held = []
        self._lock = threading.Lock()

    def __enter__(self):
        self._http = _Server(("127.0.0.1", self._port), _Handler)
        if self._tls:
            self._http.socket = self._tls.wrap_socket(self._http.socket, server_side=True)
        self._http.respond = self._respond
        self.url = f"http://127.0.0.1:{self._http.server_port}/v1"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        for held in self._held:
            held.release()
        self._http.shutdown()
        self._http.server_close()

    def _respond(self, request):
        with self._lock:
            step = self._script[min(len(self.requests), len(self._script) - 1)]
            self.requests.append(request)
        if request.protocol is None:
            return Raw(404, b"404 page not found", {"Content-Type": "text/plain"})
        while not isinstance(step, Raw):
            if isinstance(step, Held):
                self._held.append(step)
                step.wait()
                step = step.step
            elif isinstance(step, Reply):
                self.billed.append(step.usage)
                step = _spelt(step, request)
            else:
                step = step(request) if callable(step) else Raw(200, step)
        if isinstance(step.body, Chunks):
            self._held += [piece for piece in step.body.pieces if isinstance(piece, Held)]
        return step


def _spelt(reply, request):
    if not request.body.get("stream"):
        return BODIES[request.protocol](reply)
    asked_for_usage = request.body.get("stream_options", {}).get("include_usage")
    if request.protocol == "openai-chat" and not asked_for_usage:
        reply = replace(reply, usage=None)
    return stream(*events(request.protocol, reply))


class _Server(ThreadingHTTPServer):
    request_queue_size = 512

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # As when a client is killed.
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        content = self.rfile.read(length := int(self.headers.get("Content-Length", 0)))
        if len(content) < length:
            raise ConnectionError("The client left before it had sent its request.")
        headers = {name.lower(): value for name, value in self.headers.items()}
        plain = gzip.decompress(content) if headers.get("content-encoding") == "gzip" else content
        raw = self.server.respond(Request(self.path, headers, json.loads(plain or "{}"), content))
        try:
            whole = raw.status is not None and self._send(raw)
        except ConnectionError:
            whole = False
        self.close_connection |= not whole

    do_GET = do_POST

    def _send(self, raw):
        if isinstance(raw.body, Chunks):
            self._begin(raw, {"Transfer-Encoding": "chunked"})
            for piece in [*raw.body.pieces, b""]:
                if piece is None:
                    return False
                if isinstance(piece, Held):
                    piece.wait()
                else:
                    self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
            return True
        content = raw.body if isinstance(raw.body, bytes) else json.dumps(raw.body).encode()
        self._begin(raw, {"Content-Length": str(len(content))})
        self.wfile.write(content)
        return True

    def _begin(self, raw, framing):
        self.send_response(raw.status)
        for name, value in ({"Content-Type": "application/json"} | framing | raw.headers).items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass
