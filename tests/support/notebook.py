"""Cases in the mcp world on the tiny notebook server, and what that server leaves behind."""

import json
import shutil
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx2
import psutil

from agentlab.cases.catalogue import load_case
from agentlab.store.lab import Lab
from agentlab.store.saved_run import load_run
from tests.support import tiny_mcp
from tests.support.commands import PATIENCE
from tests.support.investigators import scripted
from tests.support.model_server import ModelServer, call, reply
from tests.support.runs import as_person

COMMAND = ["{python}", "-S", "tiny_mcp.py"]
TOOLS = ["read", "where", "add", "act", "notes.count"]


def write_case(more="", *, expect="", tools=TOOLS, **setup):
    """The case `notes`. `more` ends its file, and a key of `setup` that is None is left out."""
    Path("scenarios").mkdir(exist_ok=True)
    shutil.copy(tiny_mcp.__file__, "scenarios")
    setup = {"command": COMMAND, "env": ["MARKS"], "conclusions": ["lost", "found"], **setup}
    keys = [f"{key} = {json.dumps(value)}" for key, value in setup.items() if value is not None]
    Path("scenarios/notes.toml").write_text(
        'id = "notes"\nversion = 1\ntitle = "Notes"\nworld = "mcp"\ntask = "Find the code."\n'
        f"tools = {json.dumps(tools)}\n[setup]\n{chr(10).join(keys)}\n"
        f'[expect]\nconclusion = "found"\n{expect}\n{more}'
    )
    return load_case("notes")


def answer(*cited, conclusion="found"):
    said = {"diagnosis": "It is 4711.", "evidenceIds": cited, "uncertainty": "None."}
    return {**said, "conclusion": conclusion}


@dataclass(frozen=True)
class OpenTrial:
    lab: Lab
    run_id: str
    http: httpx2.Client

    def send(self, tool, **arguments):
        return self.http.post(f"/{tool}", content=json.dumps(arguments), timeout=PATIENCE)

    def call(self, tool, **arguments):
        [record] = self.send(tool, **arguments).raise_for_status().json()["replies"]
        return record

    def answer(self, *cited, **conclusion):
        """The judgement."""
        self.send("submit-answer", **answer(*cited, **conclusion)).raise_for_status()
        return load_run(self.lab, self.run_id).result.judgement


@contextmanager
def open_trial(lab, case):
    """A person's trial, which is answered at the end if the test has not done so."""
    with as_person(lab, case) as (run, http):
        try:
            yield OpenTrial(lab, run.id, http)
        finally:
            http.post("/submit-answer", json=answer(), timeout=PATIENCE)


@contextmanager
def model_calling(tool, **arguments):
    """A scripted model that calls one tool and cites its reply, and the server that it is on."""

    def step(request):
        if not request.results:
            return reply(call(tool, arguments))
        return reply(call("submit_answer", answer(request.results[-1]["replies"][0]["id"])))

    with ModelServer(*[step] * 8) as server:
        yield scripted(server), server


def marks(what="started"):
    """Each server that has come so far, if MARKS names the current folder."""
    lines = Path(what).read_text().split("\n")[:-1] if Path(what).exists() else []
    return [json.loads(line) for line in lines]


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def left_behind():
    assert marks(), "no server has started"
    return [each for each in marks() if is_running(each["pid"]) or Path(each["folder"]).exists()]
