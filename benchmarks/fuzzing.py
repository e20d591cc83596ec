"""Schemathesis against the workbench and the tools of each world. No reply may be a 5xx.

python -m venv /tmp/st && /tmp/st/bin/pip install schemathesis
python -m benchmarks.fuzzing --schemathesis /tmp/st/bin/schemathesis

It fills a lab of its own and serves it on loopback with no worker, so no admitted job ever runs.
Its schemas are made from the routes and the tools' listings, with the lab's real names mixed in.
Each case's reference solution is also replayed, with one value of a call spoilt at a time.
"""

import argparse
import contextlib
import itertools
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import uuid
from collections import Counter
from pathlib import Path
from urllib.parse import quote, urlencode

import httpx2
from fastapi.openapi.utils import get_openapi

from agentlab.cases.catalogue import load_case
from agentlab.cases.from_capture import EXAMPLE_CAPTURE
from agentlab.core.agents import CaseLimits
from agentlab.core.settings import Settings
from agentlab.experiments.launch import ExperimentOptions, ExperimentRequest
from agentlab.runner.job_requests import JobRequest
from agentlab.runner.recovery import open_lab
from agentlab.store.postgres import embedded
from agentlab.trials.lifecycle import start_trial
from agentlab.web.app import create_app
from agentlab.web.guards import UPLOAD_PATH
from tests.support import repairs
from tests.support.model_server import ModelServer
from tests.support.runs import run
from tests.support.studio import drawn
from tests.support.trying import carry_out, draft

EXAMPLES = Path(__file__).parents[1] / "examples"
CASES = (
    *("missing-config", "plain-rollback", "bad-release-1", "daily-recovery", "order-alert"),
    *("start-parameters", "revenue-report", "lost-refund", "lost-ticket", "live-bad-release"),
    *("leak-fanout-clock-amex-region-1", "stuck-queue-1"),
)
TEXT = {"type": "string"}
BODIES = {
    "/api/jobs": JobRequest.model_json_schema(),
    "/api/experiments": ExperimentRequest.model_json_schema(),
    "/api/experiments/{name}/resume": {"properties": {"maxCostUsd": {"type": "number"}}},
    "/api/repairs": {"properties": {"runId": TEXT}},
}
READ_BY_HAND = {
    "/runs/{name}": ("record", "step", "full", "activity", "open"),
    "/experiments/new": tuple(ExperimentOptions.model_json_schema()["properties"]),
    "/captures/{capture_id}": (
        *("path", "status", "since", "until", "service", "level", "messageContains"),
    ),
}
JSON = {"Content-Type": "application/json"}
ORDERS = [
    *(
        ("/api/jobs", {"requestId": "FRESH", **order})
        for order in (
            {"kind": "investigate", "caseId": "no-logs", "agent": "hasty"},
            {"kind": "investigate", "captureId": EXAMPLE_CAPTURE},
            {"kind": "coverage", "runId": "latest"},
            {"kind": "review", "runId": "latest", "agent": "oncall"},
            {"kind": "record", "stack": "", "stackSha256": "", "fault": "database-stopped"},
        )
    ),
    (
        "/api/experiments",
        {"requestId": "FRESH", "baseline": "hasty", "candidate": "oncall", "suite": "tiny"}
        | {"repeats": 1, "maxCostUsd": 1},
    ),
    ("/api/repairs", {"runId": "latest"}),
]
UPLOAD = {"files": [{"name": "a.log", "size": 9}], "name": "app", "service": "api"}
UPLOAD |= {"timezone": "UTC", "year": 2026}
ODD = ("\0", "\ud800", "%", "..", "/", " ", "é" * 300, "-1", "9" * 5000, "1e999", "latest")
ODD_VALUES = (*ODD, "", None, True, -1, 0.5, 2**63, 10**400, 1e308, [], {}, [[]], {"": {}}, [None])


def fill(lab):
    """By the name of a parameter, or the start of a path, values that exist in this lab."""
    with ModelServer(repairs.obedient) as server:
        repairs.write_project(server)
        failed = repairs.failed_run(lab).header.id
        repair = repairs.propose(lab, repairs.triaged(lab, run=failed), good=repairs.GOOD)
        repairs.validate(lab, repair)
    experiment = carry_out(lab, draft("hasty", "reference")).id
    recorded = run(lab, "daily-recovery").header
    made = [recorded.id, failed, drawn(lab, {"a.txt": "text"}).header.id]
    opened = [start_trial(lab, load_case(name), 0)[0].run for name in CASES[1:5:3]]
    with lab.database.reading() as connection:
        jobs = connection.exec_driver_sql("SELECT id FROM jobs LIMIT 2").scalars().all()
    agents, captures = ["reference", "hasty", "oncall"], [recorded.capture_id]
    trials = [each.trial_id for each in (*opened, recorded)]
    return {
        **dict.fromkeys(("runs", "runId", "left", "right"), (*made, opened[0].id)),
        **dict.fromkeys(("trials", "trial_id"), trials),
        **dict.fromkeys(("agent", "baseline", "candidate"), agents),
        **dict.fromkeys(("capture", "captureId", "capture_id"), captures),
        **dict.fromkeys(("case", "caseId"), CASES[:2]),
        **dict.fromkeys(("record", "tick"), ("http-0001", "log-api-0001")),
        "experiments": [experiment],
        "repairs": [repair.id],
        "job_id": jobs,
        "file": ["a.txt", "chart.png"],
        "suite": ["tiny"],
    }


def or_real(schema, values):
    real = {"enum": list(values or ())}
    if schema.get("type") == "array":
        return schema | {"items": or_real(schema["items"], values)}
    return {"anyOf": [real, schema]} if values else schema


def with_body(schema, name, document):
    """A schema's own definitions move to where its references will find them."""
    spelt = json.dumps(schema).replace("#/$defs/", f"#/components/schemas/{name}_")
    schema = json.loads(spelt)
    defined = {f"{name}_{key}": each for key, each in schema.pop("$defs", {}).items()}
    document.setdefault("components", {}).setdefault("schemas", {}).update(defined)
    return schema, {"required": True, "content": {"application/json": {"schema": schema}}}


def workbench_schema(lab, real):
    document = get_openapi(title="Workbench", version="1", routes=create_app(lab).app.routes)
    for number, (path, methods) in enumerate(document["paths"].items()):
        family = path.removeprefix("/api").split("/")[1]
        for method, operation in methods.items():
            parameters = operation.setdefault("parameters", [])
            extra = READ_BY_HAND.get(path, ())
            parameters += [{"name": name, "in": "query", "schema": TEXT} for name in extra]
            for each in parameters:
                key = family if (each["name"], each["in"]) == ("name", "path") else each["name"]
                each["schema"] = or_real(each["schema"], real.get(key))
            if method == "post":
                given = {"type": "object", "properties": {}} | BODIES.get(path, {})
                body, operation["requestBody"] = with_body(given, number, document)
                for name, each in body["properties"].items():
                    body["properties"][name] = or_real(each, real.get(name))
    upload = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
    document["paths"][UPLOAD_PATH]["post"]["requestBody"]["content"] = upload
    return document


def tools_schema(tools):
    document = {"openapi": "3.1.0", "info": {"title": "Tools", "version": "1"}, "paths": {}}
    for tool in tools:
        schema, body = with_body(tool.input_schema, tool.name, document)
        needed = schema.get("required", ())
        query = [
            {"name": name, "in": "query", "schema": each, "required": name in needed}
            for name, each in schema.get("properties", {}).items()
        ]
        operation = {"parameters": query} if tool.method == "GET" else {"requestBody": body}
        operation["responses"] = {"200": {"description": "The reply."}}
        document["paths"][tool.path] = {tool.method.lower(): operation}
    return document


def mcp_operation(tools):
    call = {"name": {"enum": [tool.name for tool in tools]}, "arguments": {"type": "object"}}
    methods = ["initialize", "ping", "tools/list", "tools/call", "resources/list"]
    message = {
        "jsonrpc": {"const": "2.0"},
        "id": {"type": ["integer", "string"]},
        "method": {"enum": methods},
        "params": {"type": "object", "properties": call},
    }
    schema = {"type": "object", "properties": message, "required": list(message)}
    body = {"required": True, "content": {"application/json": {"schema": schema}}}
    return {"post": {"requestBody": body, "responses": {"200": {"description": "The reply."}}}}


def fuzz(options, url, document, settings=""):
    """How often each status came. Schemathesis prints what failed."""
    Path("schema.json").write_text(json.dumps(document))
    Path("schemathesis.toml").write_text(settings)
    words = f"""run schema.json --url {url} --checks not_a_server_error --max-redirects 0
        --phases coverage,fuzzing --max-examples {options.examples} --seed {options.seed}
        --suppress-health-check all --warnings off --generation-database none --no-color
        --exclude-path-regex /stream$ --request-timeout 60 --report-har-path calls.har"""
    done = subprocess.run([options.schemathesis, *words.split()], capture_output=True, text=True)
    calls = json.loads(Path("calls.har").read_text())["log"]["entries"]
    statuses = Counter(each["response"]["status"] for each in calls)
    if done.returncode:
        print(done.stdout[-options.shown :], done.stderr, flush=True)
        statuses["failed"] += 1
    return statuses


def fuzz_workbench(options, lab, url, real):
    """Then what Schemathesis cannot send or take: lone surrogates, and streams that never end."""
    document = workbench_schema(lab, real)
    statuses = fuzz(options, url, document) if options.examples else Counter()
    with httpx2.Client(base_url=url, trust_env=False, timeout=120) as client:
        for path, methods in document["paths"].items():
            for address in spoilt_addresses(path, methods.get("get", {}).get("parameters", [])):
                send(client, statuses, "GET", address)
        resuming = f"/api/experiments/{real['experiments'][0]}/resume"
        for path, order in [*ORDERS, (resuming, {"maxCostUsd": 1})]:
            for each in spoilt(order):
                fresh = str(uuid.uuid4())
                send(client, statuses, "POST", path, json.dumps(each).replace("FRESH", fresh))
        for each in spoilt(UPLOAD):
            content, kind = f"{json.dumps(each)}\nIt broke.", "application/octet-stream"
            send(client, statuses, "POST", UPLOAD_PATH, content, {"Content-Type": kind})
    return statuses


def spoilt_addresses(path, parameters):
    usual = {
        each["name"]: each["schema"].get("anyOf", [{}])[0].get("enum", ["x"])[0]
        for each in parameters
        if each["in"] == "path"
    }
    for each, odd in itertools.product(parameters, ODD):
        spelt = quote(odd, safe="", errors="surrogatepass")
        if each["in"] == "path":
            yield path.format(**usual | {each["name"]: spelt})
        else:
            yield f"{path.format(**usual)}?{each['name']}={spelt}"


def send(client, statuses, method, address, content=None, headers=JSON):
    with client.stream(method, address, content=content, headers=headers) as reply:
        statuses[reply.status_code] += 1
        if reply.is_server_error:
            print(f"{method} {address[:300]} {str(content)[:600]}\n  {reply.read()[:200]}")
        return reply.is_success


def fuzz_tools(options, lab, url, name):
    """Each tool has a trial of its own, since an answer or the limit on calls closes the rest."""
    # A planned fault is a 503 or a 504, and a case's own limit would stop most calls.
    case = load_case(name).model_copy(update={"faults": (), "limits": CaseLimits()})
    started, briefing = start_trial(lab, case, 0)
    document = tools_schema(briefing.tools)
    document["paths"]["/mcp"] = mcp_operation(briefing.tools)
    settings = ""
    for path in document["paths"]:
        if case.world != "live":  # That is a stack of processes, so its tools share one.
            started = start_trial(lab, case, 0)[0]
        headers = f'Authorization = "Bearer {started.token}", Accept = "application/json"'
        settings += f'[[operations]]\ninclude-path = "{path}"\nheaders = {{ {headers} }}\n'
    statuses = fuzz(options, url, document, settings) if options.examples else Counter()
    return statuses + replay_spoilt(options, lab, url, case, briefing.tools)


def spoilt(value):
    """Every copy of a value that has one part replaced by something odd."""
    yield from ODD_VALUES
    if isinstance(value, dict):
        yield from (value | {odd: "x"} for odd in ODD[:2])
        for key, inner in value.items():
            yield from (value | {key: each} for each in spoilt(inner))
    elif isinstance(value, list):
        for at, inner in enumerate(value[:3]):
            yield from ([*value[:at], each, *value[at + 1 :]] for each in spoilt(inner))
    elif isinstance(value, str):
        yield from (value + odd for odd in ODD[:2])


def replay_spoilt(options, lab, url, case, tools):
    """Random input seldom gets past a tool's first check, and a solution's calls do."""
    solved = run(lab, case, case.reference).trace
    calls = [(each.tool, each.input) for each in solved.receipts.values()]
    statuses, draw = Counter(), random.Random(options.seed)
    by_name, started = {tool.name: tool for tool in tools}, start_trial(lab, case, 0)[0]

    def ask(method, address, content=None):
        headers = {"Authorization": f"Bearer {started.token}"}
        return send(client, statuses, method, address, content, headers)

    with httpx2.Client(base_url=url, trust_env=False, timeout=120) as client:
        for name, given in [*calls, ("submit_answer", solved.answer)]:
            tool = by_name.get(name)
            copies = [each for each in spoilt(given) if isinstance(each, dict)]
            most = min(len(copies), 150, 800 // (len(calls) + 1))
            for each in [*draw.sample(copies, most), given] if tool else ():
                if tool.method == "GET":
                    ask("GET", f"{tool.path}?{urlencode(each, errors='surrogatepass')}")
                elif ask("POST", tool.path, json.dumps(each)) and name == "submit_answer":
                    for page in ("/runs", "/api/runs", "/trials", "/api/trials"):
                        its = started.run.trial_id if "trials" in page else started.run.id
                        ask("GET", f"{page}/{its}")
                    if case.world == "live":
                        break
                    started = start_trial(lab, case, 0)[0]
    return statuses


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--schemathesis", type=os.path.abspath, required=True)
    parser.add_argument("--examples", type=int, default=50, help="for each operation")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--shown", type=int, default=12_000, help="characters of a failure")
    parser.add_argument("targets", nargs="*", default=["workbench", *CASES])
    options, failed = parser.parse_args(), False
    for name in [each for each in os.environ if each.startswith("AGENTLAB_")]:
        del os.environ[name]
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(contextlib.chdir(folder))
        stack.callback(embedded.stop, folder / "home")
        lab = open_lab(Settings(home=folder / "home"))
        for example in ("refunds", "tickets"):
            shutil.copytree(EXAMPLES / example, folder, dirs_exist_ok=True)
        real = fill(lab) if "workbench" in options.targets else {}
        url = stack.enter_context(served(lab))
        for target in options.targets:
            if target == "workbench":
                statuses = fuzz_workbench(options, lab, url, real)
            else:
                statuses = fuzz_tools(options, lab, url, target)
            failed |= any(status == "failed" or status >= 500 for status in statuses)
            counts = ", ".join(f"{s}: {statuses[s]:,}" for s in sorted(statuses, key=str))
            print(f"{target:18} {statuses.total():6,} requests  {counts}", flush=True)
    sys.exit(failed)


@contextlib.contextmanager
def served(lab):
    """What the server logs goes to this terminal."""
    command = [Path(sys.executable).with_name("agentlab"), "serve", "--port", "0", "--json"]
    variables = os.environ | {"AGENTLAB_HOME": str(lab.settings.home), "AGENTLAB_DEBUG": "1"}
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield json.loads("".join(server.stdout.readline() for _ in range(3)))["url"]
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
