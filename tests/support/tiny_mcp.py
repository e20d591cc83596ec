"""A notebook over MCP, on the standard library alone, since a server on the SDK is slow to start.

It speaks the older handshake: first of all if it is `strict`, and never if it is `modern`. Any
other argument makes it misbehave at its start, as `act` does later.
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}}
READS = ("read", "where")
NAMES = (*READS, "add", "erase", "act", "notes.count", *json.loads(os.environ.get("MORE", "[]")))


def say(text, **more):
    return {"result": {"content": [{"type": "text", "text": text}], **more}}


def mark(what):
    """Tells the test, in the folder that MARKS names, what this process has come to."""
    if folder := os.environ.get("MARKS"):
        with Path(folder, what).open("a") as file:
            print(json.dumps({"pid": os.getpid(), "folder": str(Path.cwd())}), file=file)


def hang():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    mark("hanging")
    time.sleep(600)


def act(how, **given):
    if how == "die":
        sys.exit(f"Out of ink in {Path.cwd()}/pot, with {os.environ.get('NOTES_KEY')}")
    if how == "file":
        return json.loads(Path(os.environ["MARKS"], "reply.json").read_text())
    if how == "ignore":
        return None
    if how == "junk":
        print("<html>Oops</html>", flush=True)
    if how == "flood":
        sys.stdout.write("x" * (33 << 20))
    if how == "spawn":
        return say(str(subprocess.Popen(["sleep", "600"], start_new_session=True).pid))
    if how == "long":
        return say("x" * given["size"])
    if how == "nan":
        return say("", structuredContent={"ratio": float("nan")})
    if how == "surrogate":
        return say("cut \ud83d")
    return given["reply"] if how == "send" else hang()


class Notebook:
    def __init__(self, modern=False):
        self.modern = modern
        self.notes = ["The door code is 4711."]

    def call(self, name, given):
        if name == "act":
            return act(**given)
        if name in NAMES[6:]:
            return say(name)
        if name == "where":
            files = sorted(path.name for path in Path().iterdir())
            return say(json.dumps({"files": files, "variables": dict(os.environ), "given": given}))
        if name == "add":
            if not given.get("text"):
                return say("A note needs text.", isError=True)
            self.notes.append(given["text"])
            Path("written").touch()
        if name == "erase":
            self.notes.clear()
        return say(str(len(self.notes)) if name == "notes.count" else json.dumps(self.notes))

    def answer(self, request):
        method, asked = request["method"], request.get("params", {})
        if method == "server/discover" and self.modern:
            body = {"result": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}}
        elif method == "initialize" and not self.modern:
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "tiny", "version": "1"}}
            body = {"result": {"protocolVersion": "2025-06-18", **about}}
        elif method == "tools/list":
            body = {"result": page(4 if asked.get("cursor") == "" else int(asked.get("cursor", 0)))}
        elif method == "tools/call":
            body = self.call(asked["name"], asked.get("arguments", {}))
        else:
            body = {"error": {"code": -32601, "message": "No such method."}}
        if body is None:
            return ""
        if self.modern and "result" in body:
            body["result"] |= {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
        return json.dumps({"jsonrpc": "2.0", "id": request["id"], **body})


def page(start):
    tools = [
        {
            "name": name,
            "description": f"Does {name}. {os.environ.get('NOTES_KEY', '')}".strip(),
            "inputSchema": SCHEMA,
            "annotations": {"readOnlyHint": name in READS},
        }
        for name in NAMES[start : start + 4]
    ]
    cursor = "" if "EMPTY_CURSOR" in os.environ else str(start + 4)
    return {"tools": tools, **({"nextCursor": cursor} if start + 4 < len(NAMES) else {})}


if __name__ == "__main__":
    mark("started")
    manner = "".join(sys.argv[1:])
    if manner not in ("", "strict", "modern"):
        act(manner)
    print("Tiny is listening, and says so in the wrong place.", flush=True)
    notebook = Notebook(modern=manner == "modern")
    for count, request in enumerate(map(json.loads, sys.stdin)):
        if manner == "strict" and not count and request["method"] != "initialize":
            sys.exit("Expected the handshake.")
        if request["method"] == "notifications/cancelled":
            mark("cancelled")
        if "id" in request:
            print(notebook.answer(request), flush=True)
