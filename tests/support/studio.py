"""A small world of the user's own that shows a picture and keeps whatever is drawn in it."""

import base64
from pathlib import Path

from agentlab.cases.catalogue import load_case
from tests.support.investigators import scripted
from tests.support.model_server import ModelServer, call, reply
from tests.support.runs import run

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
LOOK = call("look")
DONE = call("submit_answer", {"diagnosis": "Drawn.", "evidenceIds": [], "uncertainty": "None."})

_WORLD = f"""
from agentlab.extend import *

class Drawing(Model):
    name: str
    text: str

class Nothing(Model):
    pass

class Easel(Model):
    files: dict[str, str]

class Seen(Model):
    caption: str
    picture: Picture

class Studio(World):
    name, version, tool_names, has_reference = "studio", 1, ("draw", "look"), False

    def validate(self, case):
        pass

    def open(self, case, seed, settings, called_off=None):
        state = {{"files": {{}}}}
        return Snapshot(case=case, seed=seed, task=case.task, state=state, expectation={{}})

    def tools(self, trial):
        def draw(drawing):
            drawn = {{drawing.name: trial.shelf.put(drawing.text.encode())}}
            return Changed(Nothing(), Easel(files=trial.state["files"] | drawn))

        def look(_):
            return Seen(caption="one\\ntwo", picture=Picture.png({PNG!r}))

        return [
            Tool("draw", "/draw", "write", "Draw.", Drawing, Nothing, draw),
            Tool("look", "/look", "read", "Look.", Nothing, Seen, look),
        ]

    def answer_shape(self, snapshot):
        return Answer

    def observe(self, trial):
        trial.shelf.attach("chart.png", {PNG!r})
        for name, digest in trial.state["files"].items():
            trial.shelf.attach(name, trial.shelf.get(digest))
        return {{}}

    def check(self, snapshot, trace, observed):
        return passed("Anything goes.")
"""
_CASE = """
id = "studio"
version = 1
title = "Draw"
world = "studio.py:Studio"
task = "Draw something."
tools = ["draw", "look"]
"""


def studio(more=""):
    Path("scenarios").mkdir(exist_ok=True)
    Path("scenarios/studio.py").write_text(_WORLD)
    Path("scenarios/studio.toml").write_text(_CASE + more)
    return load_case("studio")


def drawn(lab, files):
    """The run of a scripted model that looks, draws these files and answers."""
    drawings = [call("draw", {"name": name, "text": text}) for name, text in files.items()]
    with ModelServer(reply(LOOK, *drawings), reply(DONE)) as server:
        return run(lab, studio(), scripted(server))
