"""The command agent. It leaves a child behind for the lab to end, and gives up at any error."""

import json
import os
import sys
import time
from urllib.parse import urlencode
from urllib.request import Request, urlopen

if os.fork() == 0:
    os.setsid()
    os.closerange(0, 3)
    time.sleep(3600)
    os._exit(0)


def send(url, token, body=None):
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    return json.load(urlopen(Request(url, body and json.dumps(body).encode(), headers)))


def note(**delivery):
    if diary := os.environ.get("CHAOS_DIARY"):
        with open(diary, "a") as file:  # noqa: PTH123 - pathlib is slow to import
            file.write(json.dumps(delivery) + "\n")


tools, token = f"{os.environ['AGENTLAB_URL']}/api/tools", os.environ["AGENTLAB_TOKEN"]
messages, result = [{"role": "user", "content": os.environ["AGENTLAB_TASK"]}], {}
while not result.get("accepted"):
    request = {"model": sys.argv[1], "max_tokens": 200, "messages": messages}
    reply = send(f"{os.environ['MODEL_URL']}/chat/completions", "none", request)
    message = reply["choices"][0]["message"]
    [call] = message["tool_calls"]
    given = json.loads(call["function"]["arguments"])
    if call["function"]["name"] == "get_logs":
        result = send(f"{tools}/get-logs?{urlencode(given)}", token)
    else:
        result = send(f"{tools}/submit-answer", token, given)
    note(key=message["content"], input=given, body=result)
    messages += [
        message,
        {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)},
    ]
