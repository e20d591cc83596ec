"""A SCRIPT that stands in for a language model, behind OpenAI's Responses API. It is no model.

It follows the bot's instructions by rule: it looks the order up, refunds it, and tries a call that
timed out once more. It takes its port as its argument, and prints its address.
"""

import json
import re
import sys
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TIMEOUT = re.compile(r"^Error (408|50\d)|timed out")


def next_step(message: str, results: dict[str, list[str]]) -> dict:
    """Choose a tool call or a reply, from the customer's message and each tool's results so far."""
    if not (named := re.search(r"\b[A-Z]-\d+\b", message)):
        return say("Which order is this about? Its number is on your receipt.")
    order_id, lookups, refunds = named[0], results["get_order"], results["refund_order"]
    if worth_trying(lookups):
        return call("get_order", order_id=order_id)
    if lookups[-1].startswith("Error 404"):
        return say(f"I could not find order {order_id}. Could you check the number?")
    if (order := parsed(lookups[-1])) is None:
        return say(f"I could not look up order {order_id}. Please try again later.")

    left = order["total_cents"] - order["refunded_cents"]
    asked = re.search(r"\$(\d+(?:\.\d\d)?)", message)
    cents = round(float(asked[1]) * 100) if asked else left
    if not 0 < cents <= left:
        return say(f"I have not refunded order {order_id}: only {dollars(left)} is left of it.")
    if worth_trying(refunds):
        return call("refund_order", order_id=order_id, cents=cents)
    if refund := parsed(refunds[-1]):
        return say(f"I have refunded {dollars(refund['cents'])} for order {order_id}.")
    return say(f"I could not confirm the refund for order {order_id}. Please check your statement.")


def worth_trying(results: list[str]) -> bool:
    return not results or (len(results) == 1 and bool(TIMEOUT.search(results[0])))


def parsed(result: str) -> dict | None:
    try:
        return json.loads(result)
    except ValueError:
        return None


def dollars(cents: int) -> str:
    return f"${cents / 100:.2f}"


def call(name: str, **arguments: object) -> dict:
    asked = {"name": name, "arguments": json.dumps(arguments), "call_id": new_id("call")}
    return {"type": "function_call", "id": new_id("fc"), "status": "completed", **asked}


def say(text: str) -> dict:
    content = [{"type": "output_text", "text": text, "annotations": []}]
    message = {"type": "message", "role": "assistant", "content": content}
    return {"id": new_id("msg"), "status": "completed", **message}


def new_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex}"


def respond(request: dict) -> dict:
    items = request["input"]
    tools = {item["call_id"]: item["name"] for item in items if item.get("type") == "function_call"}
    results = {tool["name"]: [] for tool in request["tools"]}
    for item in items:
        if item.get("type") == "function_call_output":
            results[tools[item["call_id"]]].append(item["output"])
    step = next_step(items[0]["content"], results)
    read, written = len(json.dumps(request)) // 4, len(json.dumps(step)) // 4
    return {
        "id": new_id("resp"),
        "object": "response",
        "created_at": int(time.time()),
        "status": "completed",
        "model": "scripted",
        "output": [step],
        "usage": {"input_tokens": read, "output_tokens": written, "total_tokens": read + written},
    }


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path != "/v1/responses":
            self.send_error(404)
            return
        body = json.dumps(respond(request)).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
    print(f"http://127.0.0.1:{server.server_port}/v1", flush=True)
    server.serve_forever()
