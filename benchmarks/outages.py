"""Every fault of Daily, recorded afresh, verified, searched for leaks and given to the reference.

    python -m benchmarks.outages [FAULT...] [--runtime docker] [--refresh]

It exits 1 if any recording falls short. With --refresh, each sound one replaces the capture of its
case in scenarios/outages/, whose version goes up.
"""

import argparse
import getpass
import re
import shutil
import socket
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from agentlab.captures.folder import Capture
from agentlab.captures.library import Library
from agentlab.cases.catalogue import load_case
from agentlab.core.settings import Settings, bundled
from agentlab.stacks.choice import actions_of
from tests.support.commands import Commands
from tests.support.images import daily_images
from tests.support.outages import DAILY, flaws_of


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


def prove(fault: str, agentlab: Commands, library: Library, options: argparse.Namespace) -> bool:
    started = time.monotonic()
    how = ["--quick", "--fault", fault, "--runtime", options.runtime, "--json"]
    made = agentlab("capture", "record", *how).json
    if made.get("status") != "completed":
        print(f"| `{fault}` | | | | | {made.get('error') or made['warnings']} |", flush=True)
        return False
    seconds = time.monotonic() - started
    capture = library.open(made["captureId"])
    run = agentlab("run", "--capture", capture.id, "--agent", "reference", "--json").json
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
    possible = {None, "none", *actions_of(options.runtime)}
    faults = options.faults or [name for name, it in DAILY.faults.items() if it.action in possible]
    print("| Fault | Recorded in | Records | The reference's answer | Verdict | Flaws |")
    print("|---|---|---|---|---|---|")
    with ExitStack() as held:
        if options.runtime == "docker":
            held.enter_context(daily_images())
        settings = Settings(home=Path(held.enter_context(tempfile.TemporaryDirectory())))
        agentlab = held.enter_context(Commands(settings))
        held.callback(agentlab, "db", "stop")
        held.callback(agentlab, "capture", "recover")
        sound = [prove(fault, agentlab, Library(settings.captures), options) for fault in faults]
    print(f"\n{sum(sound)} of {len(sound)} recordings are sound.")
    return 0 if all(sound) else 1


if __name__ == "__main__":
    sys.exit(main())
