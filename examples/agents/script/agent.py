"""A whole tool-calling agent, with nothing but Python's standard library."""

import json
from os import environ as env
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import Request, urlopen

LAB = env["AGENTLAB_URL"], env["AGENTLAB_TOKEN"]
MODEL = env["OPENAI_BASE_URL"], env.get("OPENAI_API_KEY", "none")
RULES = "Read the evidence before you conclude. End by calling submit_answer."


def send(server, path, body=None):
    headers = {"Authorization": f"Bearer {server[1]}", "Content-Type": "application/json"}
    data = None if body is None else json.dumps(body).encode()
    try:
        return json.load(urlopen(Request(server[0] + path, data, headers)))
    except HTTPError as refusal:
        return {"status": refusal.code, "error": refusal.read().decode()}


tools = {tool["name"]: tool for tool in send(LAB, "/api/tools")["tools"]}
request = {"model": "gpt-6.1-terra", "tools": [], "tool_choice": "required"}
for name, tool in tools.items():
    function = {"name": name, "description": tool["description"], "parameters": tool["inputSchema"]}
    request["tools"].append({"type": "function", "function": function})
messages = [{"role": "system", "content": RULES}, {"role": "user", "content": env["AGENTLAB_TASK"]}]

while "choices" in (reply := send(MODEL, "/chat/completions", {**request, "messages": messages})):
    messages.append(reply["choices"][0]["message"])
    for call in messages[-1].get("tool_calls") or []:
        tool, given = tools[call["function"]["name"]], json.loads(call["function"]["arguments"])
        query = urlencode({name: value for name, value in given.items() if value is not None})
        path, body = (f"?{query}", None) if tool["method"] == "GET" else ("", given)
        result = send(LAB, tool["path"] + path, body)
        if result.get("accepted"):
            raise SystemExit
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)})
raise SystemExit(f"The model refused: {reply}")
