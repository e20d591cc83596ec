"""A two-service stack that starts in a moment, and ways to watch a recording from outside."""

import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress

import psutil

from agentlab.captures.recording.recorder import record
from agentlab.captures.recording.recovery import recover
from agentlab.core.settings import Settings
from agentlab.store.postgres import programs
from tests.support.programs import missing

SERVER = """
import json, os, socket, sys
from http.server import BaseHTTPRequestHandler, HTTPServer

mode = os.environ.get("MODE")
if mode == "starts-once":
    open("started", "x")
failed = False

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        global failed
        try:
            socket.create_connection(("127.0.0.1", int(os.environ["STORE"]))).close()
            up = mode != "sick" and not (mode == "stays-down" and failed)
            up = up and not os.path.exists("broken")
        except OSError:
            if mode == "dies":
                os._exit(1)
            up, failed = False, True
        print("INFO asked with", self.headers["Authorization"], "for", os.environ["DSN"])
        body = json.dumps({"up": up, "env": dict(os.environ)}).encode()
        self.send_response(200 if up else 503)
        self.end_headers()
        self.wfile.write(body)

HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""

STACK = """
name = "toy"
entry = "web"
secrets = ["token"]

[services.store]
command = ["${python}", "-S", "${here}/server.py", "${port.store}"]
env = { MODE = "STORE_MODE" }

[services.web]
needs = ["store"]
command = ["${python}", "-S", "${here}/server.py", "${port.web}"]
evidence = true

[services.web.env]
MODE = "WEB_MODE"
STORE = "${port.store}"
DSN = "store://me:hunter2@127.0.0.1"
TOKEN = "${secret.token}"
TOKEN_HASH = "${sha256.token}"

[[probes]]
path = "/"
bearer = "${secret.token}"
watch = true

[faults.store-stopped]
action = "stop"
service = "store"

[quick_pace]
pause_seconds = 0.01
healthy_rounds = 1
outage_seconds = 0.01
recovery_seconds = 0.5
"""

RECORDER = """
import signal, sys, threading
from pathlib import Path
from agentlab.captures.recording.recorder import record
from agentlab.core.settings import Settings

cancel = threading.Event()
signal.signal(signal.SIGINT, lambda *_: cancel.is_set() or cancel.set())
stack_file = Path(sys.argv[2]) if sys.argv[2:] else None
print(record(
    Settings(home=sys.argv[1]), quick=True, stack_file=stack_file, progress=print, cancel=cancel
).model_dump_json())
"""


def own_stack(folder, name="toy", **options):
    """A toy stack where a workbench that runs in `folder` finds it."""
    place = folder / "scenarios" / name
    place.mkdir(parents=True, exist_ok=True)
    return toy_stack(place, **options)


def toy_stack(folder, *, web="", store="", edit=("", "")):
    """`web` answers 200 while it can reach `store`. Each takes a mode in which it misbehaves."""
    (folder / "server.py").write_text(SERVER)
    text = STACK.replace("WEB_MODE", web).replace("STORE_MODE", store)
    assert edit[0] in text
    (folder / "stack.toml").write_text(text.replace(*edit, 1))
    return folder / "stack.toml"


def home_in(folder):
    return Settings(home=folder / "home")


def need_postgres(settings):
    if not programs.locate(settings.home):
        missing("PostgreSQL's server programs are not installed")


def record_quickly(settings, stack_file=None, *, progress=lambda line: None, cancel=None):
    cancel = cancel or threading.Event()
    return record(settings, quick=True, stack_file=stack_file, progress=progress, cancel=cancel)


def lines_of(capture, name):
    return [json.loads(line) for line in (capture.folder / name).read_text().splitlines()]


@contextmanager
def recorder_process(settings, *stack_file):
    """A recorder in a foreground group of its own, as a shell would start it."""
    command = [sys.executable, "-u", "-c", RECORDER, settings.home, *stack_file]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()
            process.wait()
            recover(settings, lambda line: None)


def read_until(process, text):
    assert any(text in line for line in process.stdout), f"the recorder never printed {text!r}"


def children_of(pid=None):
    return psutil.Process(pid or os.getpid()).children(recursive=True)


def alive(processes):
    running = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                running.append(process)
    return running
