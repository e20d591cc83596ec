"""Real repairs at little cost: a tiny suite, and a scripted model that obeys its instructions.

The `held` fixture gives one that is held for review. To build another in the current folder:

    with ModelServer(obedient) as server:
        write_project(server)
        repair = validate(lab, propose(lab, triaged(lab), good=GOOD, idle=IDLE))
"""

import asyncio
import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cryptography.hazmat.primitives import serialization as spelling
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from agentlab.repairs import approval, validation
from agentlab.repairs import capture as capturing
from agentlab.repairs.approval import add_reviewer, read_reviewer_key
from agentlab.repairs.candidates import propose_files
from agentlab.repairs.capture import move
from agentlab.repairs.findings import Thresholds
from agentlab.repairs.history import load_repair
from agentlab.repairs.repair import Moved
from agentlab.runner.worker import open_worker
from tests.support.investigators import right_answer
from tests.support.model_server import call, reply
from tests.support.runs import run
from tests.support.trying import solver, write_agent

SUITE, AGENT, TARGET = "tiny", "oncall", Path("agents/oncall.md")
REVIEWER = "The reviewer"
CASES = {"development": 1, "validation": 1, "holdout": 5}
"""By split, with IDs such as `holdout-1`. Five is the fewest that can pass the gate."""

BASELINE = "You are on call.\nAnswer at once.\n"
GOOD = "You are on call.\nRead the logs before you answer.\n"
IDLE = "You are on call.\nAnswer politely.\n"

_CASE = Path(__file__).parents[2] / "scenarios/startup/missing-config.toml"
_FREE = "[price]\ninput = 0.0\noutput = 0.0\n"


def obedient(request):
    """A step that passes if its instructions hold GOOD's last line, and else cites nothing."""
    if GOOD.splitlines()[-1] in json.dumps(request.body):
        return solver()
    return reply(call("submit_answer", right_answer([])))


def write_project(server):
    """The suite in ./scenarios, and in ./agents an agent that fails all of it."""
    Path("scenarios").mkdir(exist_ok=True)
    for split, count in CASES.items():
        for number in range(1, count + 1):
            case = _CASE.read_text().replace("missing-config", f"{split}-{number}")
            case = re.sub(r"(?m)^suites = .*", f'suites = ["{SUITE}/{split}"]', case)
            Path(f"scenarios/{split}-{number}.toml").write_text(case)
    write_agent(server, AGENT, BASELINE, _FREE)


def failed_run(lab):
    return run(lab, "development-1", AGENT)


def captured(lab, *, run=None, agent=AGENT, target=None, **said):
    """From a failed run's ID, or else from a person's words."""
    words = {} if run else {"signal": "uncited", "key": "start-up", "summary": "It cites nothing."}
    signal = capturing.Signal(**words | said)
    return capturing.capture(lab, signal, agent=agent, target=target, run=run)


def moved(lab, repair, *kinds):
    for kind in kinds:
        repair = move(lab, repair.id, Moved(kind=kind))
    return repair


def triaged(lab, **options):
    return moved(lab, captured(lab, **options), "triaged")


def propose(lab, repair, **contents):
    """Each becomes the file candidates/NAME.md."""
    Path("candidates").mkdir(exist_ok=True)
    paths = [Path(f"candidates/{name}.md") for name in contents]
    for path, content in zip(paths, contents.values(), strict=True):
        path.write_bytes(content.encode())
    return propose_files(lab, repair.id, paths)


def experiment_runner(lab):
    async def main(admit):
        async with open_worker(lab, shared=False) as worker:
            admit(worker.number)
            await worker.work(concurrency=4, stop=asyncio.Event())

    def run_experiment(admit):
        # In a thread of its own, since a browser test's thread already runs an event loop.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(asyncio.run, main(admit)).result()

    return run_experiment


def validate(lab, repair, *, run_experiment=None, **thresholds):
    terms = validation.Terms(SUITE, Thresholds(**{"validation_repeats": 1} | thresholds))
    return validation.validate(
        lab, repair.id, terms, run_experiment or experiment_runner(lab), lambda _: None
    )


def write_key(name="reviewer", *, passphrase=None, key=None):
    """The private key's path. Its public half is beside it, as NAME.pub."""
    key, path = key or Ed25519PrivateKey.generate(), Path(name)
    locking = spelling.PrivateFormat.OpenSSH.encryption_builder().kdf_rounds(1)
    lock = locking.build(passphrase.encode()) if passphrase else spelling.NoEncryption()
    path.write_bytes(key.private_bytes(spelling.Encoding.PEM, spelling.PrivateFormat.OpenSSH, lock))
    public = key.public_key().public_bytes(spelling.Encoding.OpenSSH, spelling.PublicFormat.OpenSSH)
    Path(f"{name}.pub").write_bytes(public + b" a comment\n")
    return path


def registered_key(lab):
    """The private key ./reviewer, made and registered on first use."""
    path = Path("reviewer") if Path("reviewer").exists() else write_key()
    add_reviewer(lab, Path("reviewer.pub"), REVIEWER)
    return path


def sign(lab, repair):
    evidence = approval.evidence_for_review(lab, load_repair(lab, repair.id))
    return approval.accept(lab, evidence, read_reviewer_key(registered_key(lab), str))
