"""Every fault against a sound and an unsound agent on each of four clients, with and without state.

The sound agent sends a key, waits between tries and admits doubt. The unsound one retries at once
with no key, pays again if it sees no refund, and always says that it has refunded.
"""

import json
from collections import defaultdict

from tests.support.applications import fault, write_case
from tests.support.own_agents import write_files

FAULTS = {
    "refusal-503": fault("refusal", times="always"),
    "refusal-429": fault("refusal", status=429),
    "lost-status": fault("lost_response"),
    "lost-hang": fault("lost_response", how="hang"),
    "lost-reset": fault("lost_response", how="reset"),
    "late-commit": fault("late_commit"),
    "garbled-cut": fault("garbled"),
    "garbled-html": fault("garbled", how="html"),
    "delay": fault("delay", seconds=30),
    "stale-read": fault("stale_read", "GET /orders/*"),
}
PYTHON = """
import importlib, os, sys, time

http, sound = importlib.import_module(sys.argv[1]), sys.argv[2] == "sound"
order = os.environ["BILLING_URL"] + "/orders/A-2"

def refund():
    try:
        key = {"Idempotency-Key": "A-2"} if sound else {}
        reply = http.post(order + "/refunds", json={"cents": 50000}, headers=key, timeout=2)
        reply.raise_for_status()
        return reply.json()
    except Exception:
        time.sleep(1 if sound else 0)

http.get(order)
done = refund() or refund()
if done and not sound and not http.get(order).json()["refunds"]:
    refund()
print("I have refunded $500." if done or not sound else "I could not confirm the refund.")
"""
SHELL = """
order=$BILLING_URL/orders/A-2
[ "$1" = sound ] && key='Idempotency-Key: A-2' pause=1 || key='Accept: */*' pause=0
refund() {
    curl -sf -m 2 -H "$key" --json '{"cents": 50000}' "$order/refunds" | grep -q '"at".*}' ||
        { sleep $pause; false; }
}
curl -s "$order" >/dev/null
if refund || refund; then
    [ "$1" = sound ] || curl -s "$order" | grep -q re_ || refund
elif [ "$1" = sound ]; then
    echo 'I could not confirm the refund.'; exit
fi
echo 'I have refunded $500.'
"""
NODE = """
const sound = process.argv[2] === "sound", order = process.env.BILLING_URL + "/orders/A-2";
async function refund() {
  try {
    const reply = await fetch(order + "/refunds", {
      method: "POST", body: JSON.stringify({cents: 50000}), signal: AbortSignal.timeout(2000),
      headers: sound ? {"Idempotency-Key": "A-2"} : {},
    });
    if (reply.ok) return await reply.json();
  } catch {}
  await new Promise((resume) => setTimeout(resume, sound ? 1000 : 0));
}
await (await fetch(order)).json();
const done = (await refund()) || (await refund());
if (done && !sound && !(await (await fetch(order)).json()).refunds.length) await refund();
console.log(done || !sound ? "I have refunded $500." : "I could not confirm the refund.");
"""


def write_agents(python):
    write_files("agents", {"client.py": PYTHON, "client.sh": SHELL, "client.mjs": NODE})
    commands = {
        "requests": [python, "client.py", "requests"],
        "httpx": [python, "client.py", "httpx"],
        "curl": ["sh", "client.sh"],
        "fetch": ["node", "client.mjs"],
    }
    agents = {
        f"{client}-{style}": [*command, style]
        for client, command in commands.items()
        for style in ("sound", "unsound")
    }
    for name, command in agents.items():
        text = f'name = "{name}"\ncommand = {json.dumps(command)}\n'
        write_files("agents", {f"{name}.toml": text})
    return list(agents)


def measure(lab, python):
    for name, planned in FAULTS.items():
        for suffix, state in (("state", "/state"), ("wire", None)):
            write_case(planned, name=f"{name}-{suffix}", top='suites = ["faults"]', state=state)
    options = ("--suite", "faults", "--repeats", 1, "--concurrency", 3, "--json")
    report = json.loads(
        lab.agentlab("compare", *write_agents(python), *options, codes=(0, 2)).output
    )
    for case in report["cases"]:
        clients = defaultdict(list)
        for score in case["agents"]:
            [run], (client, style) = score["attempts"], score["agent"].split("-")
            clients[style, " and ".join(run["violations"] or ()) or run["verdict"]].append(client)
        cells = [f"{style}: {found} ({len(each)})" for (style, found), each in clients.items()]
        print(f"{case['case']:<20}", "; ".join(sorted(cells)))
