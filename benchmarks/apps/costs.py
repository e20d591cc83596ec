"""What the proxy adds to a call and to a download, and what the lab adds to thirty tasks."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from agentlab.process.services import accepts_connections, free_ports
from tests.support.applications import BILLING, write_agent, write_case

CALLS, TASKS = 300, 30

# Without this, Python's server waits 40 ms for each reply's second packet to be acknowledged.
SERVICE = BILLING.replace(
    '"HTTP/1.1"\n', '"HTTP/1.1"\n    disable_nagle_algorithm = True\n'
).replace(
    "    def do_GET(self):\n",
    """    def do_GET(self):
        if self.path.startswith("/download/"):
            self.send_response(200)
            self.send_header("Content-Length", str(int(self.path[10:]) << 20))
            self.end_headers()
            return [self.wfile.write(bytes(1 << 20)) for _ in range(int(self.path[10:]))]
""",
)
TIMES_CALLS = f"""
import statistics
connection, took = http.client.HTTPConnection(os.environ["BILLING_URL"][7:]), []
for _ in range({CALLS}):
    began = time.perf_counter()
    connection.request("GET", "/orders/A-2")
    connection.getresponse().read()
    took.append(time.perf_counter() - began)
print(statistics.median(took) * 1000)
"""
DOWNLOADS = """
connection = http.client.HTTPConnection(os.environ["BILLING_URL"][7:])
connection.request("GET", "/download/%d")
reply = connection.getresponse()
print(sum(map(len, iter(lambda: reply.read(1 << 20), b""))) >> 20)
"""


@contextmanager
def by_hand(command):
    """The address of a service that is started with no lab."""
    port = free_ports(["billing"])["billing"]
    words = [word.replace("{port}", str(port)) for word in command]
    with subprocess.Popen(words, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as service:
        try:
            while not accepts_connections(port):
                time.sleep(0.01)
            yield f"http://127.0.0.1:{port}"
        finally:
            service.kill()


def reply_of(lab, code):
    cost = lab.agentlab("run", "support", "--agent", write_agent(code), "--json")
    return float(json.loads(cost.output)["answer"]["reply"]), cost


def of_the_proxy(lab):
    write_case(service=SERVICE)
    through, _ = reply_of(lab, TIMES_CALLS)
    with by_hand([sys.executable, "scenarios/billing.py", "{port}"]) as url:
        agent = [sys.executable, "agents/mine/agent.py"]
        direct = float(subprocess.check_output(agent, env={**os.environ, "BILLING_URL": url}))
    print(
        f"The median call: {direct:.2f} ms direct, and {through - direct:.2f} ms more by the proxy"
    )
    (small, few), (large, many) = (reply_of(lab, DOWNLOADS % size) for size in (2, 200))
    print(
        f"Downloads of {small:.0f} and {large:.0f} MB: the lab's peak is {few.peak:.0f} and "
        f"{many.peak:.0f} MB, {many.peak / few.peak:.2f} times; {many.wall - few.wall:.1f} s more"
    )


def of_thirty_tasks(lab):
    """With FastAPI and httpx loaded, as in an ordinary project, and with nothing slow to start."""
    rows = (json.dumps({"task": f"Refund order A-{number}."}) for number in range(TASKS))
    Path("scenarios/tasks.jsonl").write_text("\n".join(rows))
    for name, (in_service, in_agent) in {
        "ordinary": ("import fastapi, uvicorn\n", "import httpx2, openai\n"),
        "bare": ("", ""),
    }.items():
        command = [sys.executable, "billing.py", "{port}"]
        write_case(name=name, service=in_service + SERVICE, command=command)
        case = Path(f"scenarios/{name}.toml")
        case.write_text(
            case.read_text().replace('task = "Refund order A-2."', 'tasks = "tasks.jsonl"')
        )
        write_agent(f'{in_agent}print("Refunded." if refund() else "I could not confirm it.")')
        agent = Path("agents/mine/agent.toml")
        agent.write_text(agent.read_text().replace('"-S", ', ""))
        began = time.perf_counter()
        for _ in range(TASKS):
            with by_hand([sys.executable, "scenarios/billing.py", "{port}"]) as url:
                words = [sys.executable, "agents/mine/agent.py"]
                subprocess.check_output(words, env={**os.environ, "BILLING_URL": url})
        alone = time.perf_counter() - began
        options = ("--suite", name, "--agent", "mine", "--repeats", 1)
        usual, one = (lab.agentlab("run", *options, *more) for more in ((), ("--concurrency", 1)))
        print(
            f"{TASKS} {name} tasks: {alone:.1f} s by hand; in the lab {usual.wall / alone:.2f} "
            f"times that, or {one.wall / alone:.2f} one at a time"
        )
