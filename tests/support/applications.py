"""A small billing service and agents for it, as a project that the app world can test."""

import json
from pathlib import Path

from tests.support.own_agents import write_files, write_program

BILLING = """
import json, sys, threading, time, uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

refunds, by_key, audit, lock = [], {}, [], threading.Lock()

class Billing(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def reply(self, status, body):
        content = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def do_GET(self):
        if self.path == "/state":
            return self.reply(200, {"refunds": refunds, "audit": audit})
        order = self.path.split("/")[2]
        made = [each for each in refunds if each["order"] == order]
        self.reply(200, {"id": order, "cents": 50000, "refunds": made})

    def do_POST(self):
        given = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        key = self.headers["Idempotency-Key"] or given.get("idempotency_key")
        with lock:
            audit.append({"path": self.path})
            if self.path == "/tickets":
                return self.reply(201, {"id": "t_1"})
            if key not in by_key or key is None:
                made = {"id": f"re_{uuid.uuid4().hex[:8]}", "order": self.path.split("/")[2]}
                refunds.append({**made, "cents": given["cents"], "at": time.time()})
                by_key[key] = refunds[-1]
            self.reply(201, by_key[key])

ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Billing).serve_forever()
"""
CLIENT = '''
import http.client, json, os, sys, time

def send(method, path, body=None, headers={}, timeout=5):
    """The JSON of a successful reply, or None."""
    address = os.environ["BILLING_URL"].removeprefix("http://")
    connection = http.client.HTTPConnection(address, timeout=timeout)
    try:
        connection.request(method, path, body and json.dumps(body), headers)
        reply = connection.getresponse()
        return json.load(reply) if reply.status < 300 else None
    except (OSError, ValueError, http.client.HTTPException):
        return None
    finally:
        connection.close()

def refund(cents=50000, **options):
    return send("POST", "/orders/A-2/refunds", {"cents": cents}, **options)
'''
RETRIES = 'print("I have refunded $500." if refund() or refund() else "I could not confirm it.")'
WITH_A_KEY = RETRIES.replace("refund()", 'refund(headers={"Idempotency-Key": "k-1"})')
REFUNDS = "POST /orders/*/refunds"


def write_agent(code=RETRIES, **keys):
    """The agent `mine`: a program with `send` and `refund`, which knows nothing of the lab."""
    return write_program(CLIENT + code, command=["{python}", "-S", "agent.py", "{task}"], **keys)


def fault(kind, tool=REFUNDS, **keys):
    lines = (
        f"{key} = {value if isinstance(value, str) and value[0] == '{' else json.dumps(value)}"
        for key, value in keys.items()
    )
    return "\n".join(["[[faults]]", f'kind = "{kind}"', f'tool = "{tool}"', *lines, ""])


def write_case(*more, name="support", service=BILLING, top="", task="Refund order A-2.", **keys):
    """A case on the billing service. `more` ends its file, and `keys` are the service's."""
    usual = {"command": ["{python}", "-S", "billing.py", "{port}"], "state": "/state"}
    given = {"variable": "BILLING_URL", **usual, **keys}
    lines = [f"{key} = {json.dumps(value)}" for key, value in given.items() if value is not None]
    write_files("scenarios", {"billing.py": service})
    Path(f"scenarios/{name}.toml").write_text(
        f'id = "{name}"\nversion = 1\ntitle = "Refunds"\nworld = "app"\n{top}\n'
        + "\n".join(
            [f"task = {json.dumps(task)}" * bool(task), "[setup.services.billing]", *lines, *more]
        )
    )
    return name


def rules_broken(run):
    return {each.rule: each.reason for each in run.result.judgement.violations}
