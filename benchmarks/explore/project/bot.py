"""A model's loop with two tools, which make three calls. Its second argument is their timeout."""

import json
import os
import sys
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.request import Request, urlopen


def send(url, body=None):
    request = Request(url, body and json.dumps(body).encode(), {"Content-Type": "application/json"})
    return json.load(urlopen(request, timeout=float(sys.argv[2]) or None))


def tool(order_id, cents=None):
    url = f"{os.environ['SERVICE_URL']}/orders/{order_id}"
    try:
        if cents:
            return json.dumps(send(f"{url}/refunds", {"cents": cents}))
        order = send(url)
        return json.dumps(
            order | {"refunded_cents": sum(r["cents"] for r in send(f"{url}/refunds"))}
        )
    except HTTPError as error:
        return f"Error {error.code}"
    except (OSError, ValueError, HTTPException):
        return "Error: the request timed out."


items, tools = [{"content": sys.argv[1]}], [{"name": "get_order"}, {"name": "refund_order"}]
while True:
    asked = {"model": "scripted", "input": items, "tools": tools}
    [step] = send(f"{os.environ['OPENAI_BASE_URL']}/responses", asked)["output"]
    if step["type"] == "message":
        break
    result = tool(**json.loads(step["arguments"]))
    items += [step, {"type": "function_call_output", "call_id": step["call_id"], "output": result}]
print(step["content"][0]["text"])
