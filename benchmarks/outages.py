"""Every fault of Daily, recorded afresh, verified, searched for leaks and given to the reference.

    python -m benchmarks.outages [FAULT...] [--runtime docker] [--refresh]

It exits 1 if any recording falls short. With --refresh, each sound one replaces the capture of its
case in scenarios/outages/, whose version goes up.
"""

import argparse
import getpass
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from agentlab.captures.folder import Capture
from agentlab.captures.library import Library
from agentlab.cases.catalogue import load_case
from agentlab.contracts.settings import Settings, bundled
from agentlab.stacks.processes import ProcessRuntime
from tests.support.outages import DAILY, flaws_of


def agentlab(home: Path, *arguments: str) -> dict:
    variables = {name: text for name, text in os.environ.items() if "AGENTLAB_" not in name}
    done = subprocess.run(
        [Path(sys.executable).with_name("agentlab"), *arguments, "--json"],
        env=variables | {"AGENTLAB_HOME": str(home)},
        capture_output=True,
        text=True,
    )
    return json.loads(done.stdout)


def names_this_machine(capture: Capture) -> list[str]:
    texts = [file.read_text() for file in capture.folder.iterdir()]
    return [
        f"it names {name}"
        for name in (socket.gethostname(), getpass.getuser())
        if any(re.search(rf"\b{re.escape(name)}\b", text) for text in texts)
    ]


def refresh(fault: str, capture: Capture) -> None:
    case, shelf = load_case(f"daily-{fault}"), bundled("fixtures") / "captures"
    file = bundled("scenarios") / "outages" / f"{case.id}.toml"
    shutil.copytree(capture.folder, shelf / capture.id)
    text = file.read_text().replace(f"version = {case.version}", f"version = {case.version + 1}")
    text = text.replace(case.setup["evidence_sha256"], capture.pins.evidence)
    file.write_text(text.replace(case.setup["capture"], capture.id))
    shutil.rmtree(shelf / case.setup["capture"], ignore_errors=True)


def prove(fault: str, home: Path, options: argparse.Namespace) -> bool:
    started = time.monotonic()
    how = ["--quick", "--fault", fault]  # TEMP
    made = agentlab(home, "capture", "record", *how)
    if made.get("status") != "completed":
        print(f"| `{fault}` | | | | | {made.get('error') or made['warnings']} |", flush=True)
        return False
    seconds = time.monotonic() - started
    capture = Library(Settings(home=home).captures).open(made["captureId"])
    run = agentlab(home, "run", "--capture", capture.id, "--agent", "reference")
    flaws = flaws_of(capture) + names_this_machine(capture)
    if run["verdict"] != "pass":
        flaws.append(run["outcome"]["reason"])
    if run["coverage"]["result"] == "missed":
        flaws.append("the reference missed evidence")
    said = run["answer"]
    print(
        f"| `{fault}` | {seconds:.0f} s | {made['logs'] + made['observations']} "
        f"| {said['availability']['state']}, `{said.get('cause', {}).get('kind')}` "
        f"| {run['verdict']} | {'; '.join(flaws) or 'none'} |",
        flush=True,
    )
    if options.refresh and not flaws:
        refresh(fault, capture)
    return not flaws


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "faults", nargs="*", metavar="FAULT", help="default: all that can be caused"
    )
    parser.add_argument("--runtime", choices=("process", "docker"), default="process")
    parser.add_argument("--refresh", action="store_true", help="replace the committed captures")
    options = parser.parse_args()
    if unknown := set(options.faults) - set(DAILY.faults):
        parser.error(f"Daily has no fault {min(unknown)}; it has {', '.join(DAILY.faults)}")
    possible = {None, "none", *ProcessRuntime.actions}
    faults = options.faults or [
        name
        for name, fault in DAILY.faults.items()
        if options.runtime == "docker" or fault.action in possible
    ]
    print("| Fault | Recorded in | Records | The reference's answer | Verdict | Flaws |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        try:
            sound = [prove(fault, Path(folder), options) for fault in faults]
        finally:
            agentlab(Path(folder), "db", "stop")
    print(f"\n{sum(sound)} of {len(sound)} recordings are sound.")
    return 0 if all(sound) else 1


if __name__ == "__main__":
    sys.exit(main())
