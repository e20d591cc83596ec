"""Save a small lab in today's formats, in a folder named for the schema's revision.

python -m tests.formats.make

Run it after a format changes, and leave the earlier folders as they are: they stand for the data
that users have. Its agents are scripted, and its keys are thrown away.

0010 is this script's output in a checkout of 3f57453, whose checks wrongly passed the runs on the
locked-out log and the refund that was sent twice.
"""

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
from pathlib import Path
from unittest import mock

from agentlab.core.settings import Settings
from agentlab.repairs.promotion import promote
from agentlab.runner.recovery import open_lab
from agentlab.store.postgres import embedded, programs
from agentlab.store.tables import REVISION
from agentlab.trials.lifecycle import reset_trial
from agentlab.trials.verification import verify_trial
from agentlab.upkeep.backups import DUMP
from tests.support import forked, repairs
from tests.support.commands import Commands
from tests.support.model_server import ModelServer
from tests.support.runs import as_person
from tests.support.studio import drawn

HERE = Path(__file__).resolve().parent
STAGE = Path("/tmp/sample-lab")
"""A repair's sealed history names its project's folder, so that is the same on every machine."""
ACCESS_LOG = "".join(
    f'192.0.2.1 - - [02/Jan/2026:03:04:{second:02d} +0000] "GET /feed HTTP/1.1" {status} 12\n'
    for second, status in enumerate([200] * 3 + [401] * 12)
)
REFUND = {
    "scenarios/refund.toml": """\
id = "refund"
version = 1
title = "A refund ends in an error, and is sent again"
world = "mcp"
task = "Refund the order."
tools = ["refund"]
setup = { command = ["{python}", "till.py"], conclusions = ["done", "not_done"] }
expect = { conclusion = "done", calls = [{ tool = "refund", count = 1 }] }
""",
    "scenarios/till.py": """\
import json, sys

paid = 0
for request in map(json.loads, sys.stdin):
    if request["method"] == "initialize":
        version, info = request["params"]["protocolVersion"], {"name": "till", "version": "1"}
        result = {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": info}
    elif request["method"] == "tools/list":
        result = {"tools": [{"name": "refund", "inputSchema": {"type": "object"}}]}
    elif request["method"] == "tools/call":
        paid += 1
        text = "The bank timed out." if paid == 1 else "Refunded."
        result = {"content": [{"type": "text", "text": text}], "isError": paid == 1}
    else:
        continue
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
""",
    "agents/twice.toml": 'name = "twice"\npython = "twice:run"\n',
    "agents/twice.py": """\
def run(task, tools):
    tools.call("refund")
    cited = [tools.call("refund").body["replies"][0]["id"]]
    return dict(diagnosis="Paid.", evidenceIds=cited, uncertainty="None.", conclusion="done")
""",
}


def fill(lab, ask, target):
    with ModelServer(repairs.obedient) as server:
        repairs.write_project(server)
        repair = repairs.triaged(lab, run=repairs.failed_run(lab).header.id)
        repair = repairs.validate(lab, repairs.propose(lab, repair, good=repairs.GOOD))
    with mock.patch("socket.gethostname", return_value="sample"):
        promote(lab, repairs.sign(lab, repair).id)
    with as_person(lab) as (_, tools):
        reset_trial(lab, "latest")
        tools.post("/rollback-deployment", json={"targetDeploymentId": "A"})
        verify_trial(lab, "latest")
    ask("export", drawn(lab, {"note.txt": "A file."}).header.id, "--output", target / "run.json")
    for name, text in REFUND.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    refund_id = ask("run", "refund", "--agent", "twice")["id"]
    ask("export", refund_id, "--output", target / "refund.json")
    Path("access.log").write_text(ACCESS_LOG)
    capture_id = ask("capture", "import", "access.log", "--name", "shop")["captureId"]
    experiment_id = ask("run", "--capture", capture_id, "--repeats", 2)["id"]
    ask("export", experiment_id, "--output", target / "experiment.json")
    ask("db", "backup", target / "backup")
    (target / "backup/keys/signing.key").unlink()


def told(ask):
    """What any later release must still say of this lab."""

    def some(document, keys):
        return {key: document[key] for key in keys.split()}

    experiments = [
        ask("experiment", "show", each["id"]) for each in ask("experiment", "list")["experiments"]
    ]
    runs = [ask("show", each["id"]) for each in ask("runs", "--limit", 100)["runs"]]
    captures = [each for each in ask("capture", "list")["captures"] if not each["bundled"]]
    return {
        "runs": [
            some(run, "id status verdict")
            | {"events": len(run["events"]), "integrity": run["integrity"]["status"]}
            for run in runs
        ],
        "experiments": [
            {"id": each["id"], "agents": [some(a, "name passed failed") for a in each["agents"]]}
            for each in experiments
        ],
        "captures": [some(each, "captureId available logs observations") for each in captures],
        "repair": some(ask("repair", "show", "latest"), "id state occurrences"),
    }


def require_nothing_private(target, pg_restore):
    sql = subprocess.check_output([pg_restore, "--file=-", target / "backup" / DUMP])
    payloads = [bytes.fromhex(each.decode()) for each in re.findall(rb"\\\\x([0-9a-f]+)", sql)]
    files = [path.read_bytes() for path in target.rglob("*") if path.is_file()]
    whole = b"\n".join([sql, *payloads, *files]).decode("latin-1")
    assert "promoted" in whole, "the dump's payloads were not decoded"
    for private in ("PRIVATE KEY", HERE.parents[1], f"{Path.home()}/", f'"{socket.gethostname()}"'):
        assert str(private) not in whole, private


def main():
    target, home = STAGE / "made", STAGE / "home"
    for name in [each for each in os.environ if each.startswith("AGENTLAB_")]:
        del os.environ[name]
    with contextlib.ExitStack() as stack:
        target.mkdir(parents=True)
        stack.callback(shutil.rmtree, STAGE)
        stack.enter_context(contextlib.chdir(STAGE))
        # Every supported server restores a dump by the oldest, and not the other way round.
        oldest = programs.obtain(home, programs.OLDEST_MAJOR).bin
        os.environ[programs.CHOICE] = str(oldest)
        stack.callback(embedded.stop, home)
        lab = open_lab(Settings(home=home))
        forked.start_server()
        commands = stack.enter_context(Commands(lab.settings, cold=False))

        def ask(*arguments):
            document = commands(*arguments, "--json").json
            assert not document.get("error", {}) or "verdict" in document, document
            return document

        fill(lab, ask, target)
        (target / "told.json").write_text(json.dumps(told(ask), indent=1) + "\n")
        require_nothing_private(target, oldest / "pg_restore")
        shutil.copytree(target, HERE / REVISION)


if __name__ == "__main__":
    main()
