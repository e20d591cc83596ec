"""Explore an agent with a double write in four frameworks and on Node, and then the mended one.

    python -m benchmarks.frameworks [FOLDER]

It installs the frameworks in FOLDER, or in a throw-away one, and needs Node. Their model
is a script: it refunds the order, and once more after an error.
"""

import json
import shutil
import subprocess
import sys
import venv
from pathlib import Path

from benchmarks.speed.rig import rig
from tests.support.model_server import ModelServer, call, reply

PYTHON_PACKAGES = (
    "openai-agents",
    "langchain",
    "langchain-openai",
    "pydantic-ai-slim[openai]",
    "anthropic",
)
_CASE = """id = "refund"
version = 1
title = "A refund"
world = "app"
task = "Refund order A-2."

[setup]
prepare = ["sh", "-c", "echo [] > ledger.json"]
state = ["cat", "ledger.json"]
variables = { LEDGER = "{dir}/ledger.json" }
"""


def model(request):
    """Retry once. A call's ID says which try it was, since some SDKs send no earlier message."""
    last, text = [(None, ""), *request._results()][-1]
    if last is None or (last == "first" and "Error" in str(text)):
        order = {"order_id": "A-2", "cents": 500}
        return reply(call("refund_order", order, id="second" if last else "first"))
    return reply("I have refunded order A-2." if "Refunded" in str(text) else "I am not sure.")


def install(folder):
    if not (folder / "venv").exists():
        venv.create(folder / "venv", with_pip=True)
        subprocess.check_call([folder / "venv/bin/pip", "install", "--quiet", *PYTHON_PACKAGES])


def main():
    with rig() as lab, ModelServer(model) as server:
        install(
            packages := Path(sys.argv[1]).resolve() if sys.argv[1:] else lab.folder / "packages"
        )
        shutil.copytree(Path(__file__).with_name("project"), lab.folder, dirs_exist_ok=True)
        (lab.folder / "scenarios/refund.toml").write_text(_CASE)
        for script in sorted(lab.folder.glob("on_*")):
            name = script.stem.removeprefix("on_").replace("_", "-")
            runner = "node" if script.suffix == ".mjs" else str(packages / "venv/bin/python")
            provider = "ANTHROPIC" if name == "anthropic" else "OPENAI"
            url = server.url.removesuffix("/v1") if name == "anthropic" else server.url
            given = {f"{provider}_API_KEY": "none", f"{provider}_BASE_URL": url}
            (lab.folder / f"agents/{name}.toml").write_text(
                f'name = "{name}"\nfolder = ".."\nenv = {json.dumps([*given, "MENDED"])}\n'
                f"command = {json.dumps([runner, script.name, '{task}'])}\n"
            )
            said = []
            # The first has only to find the bug, and the second has to try everything.
            for mended, limit in (("", 3), ("yes", 100)):
                lab.variables |= {**given, "MENDED": mended}
                words = ("explore", "refund", "--agent", name, "--max-runs", limit, "--json")
                found = json.loads(lab.agentlab(*words, codes=(0, 1, 2, 3)).output)
                rules = [each["rule"] for each in found["findings"]]
                said.append(
                    ", ".join(rules)
                    or (
                        "cleared"
                        if found["complete"]
                        else str(found["notExplored"][:1] or found["problem"])
                    )
                )
            print(f"{name:<16}{said[0]}; mended: {said[1]}, in {found['runs']} runs", flush=True)


if __name__ == "__main__":
    main()
