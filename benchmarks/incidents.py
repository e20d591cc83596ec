"""Record each of Market's incidents afresh, with its cause and without it.

    python -m benchmarks.incidents [INCIDENT...] [--refresh] [--only-with-cause]

It exits 1 unless requests fail with the cause, and none fails without it. With --refresh, each
sound recording replaces the one that the `hard` suite uses. Raise that suite's version afterwards,
and run `benchmarks.suites`: by chance, one fault of a recording may fail no request.
"""

import argparse
import json
import lzma
import re
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from agentlab.captures.library import Library
from agentlab.captures.queries import read_back
from agentlab.captures.retelling import with_whole_errors
from agentlab.core.canonical import sha256
from agentlab.core.settings import Settings, bundled
from agentlab.stacks.spec import load_stack
from agentlab.worlds.postmortem.logs import file_of
from tests.support.commands import Commands

MARKET = bundled("scenarios") / "market"
TEMPLATES = bundled("scenarios") / "hard" / "postmortem" / "templates"
AT_ONCE = 2


def record(incident, with_cause, tries=3):
    """Return the rows of a new recording's logs."""
    with tempfile.TemporaryDirectory() as folder:
        stack = shutil.copytree(MARKET, Path(folder, "market")) / "stack.toml"
        if not with_cause:
            played = f'"{incident}"]'
            stack.write_text(stack.read_text().replace(played, f'"--without-cause", {played}'))
        settings = Settings(home=Path(folder, "home"))
        with Commands(settings) as agentlab:
            how = ["--quick", "--stack", stack, "--fault", incident, "--json"]
            made = json.loads(agentlab.start("capture", "record", *how).communicate()[0])
        troubles = [each for each in made.get("warnings", ()) if "outageObserved" not in each]
        if made.get("status") != "completed" or troubles:
            # When several stacks start together, a first probe now and then gets no reply.
            print(f"{incident}: {made.get('error') or troubles}", file=sys.stderr)
            return record(incident, with_cause, tries - 1) if tries > 1 else sys.exit(1)
        logs = read_back(Library(settings.captures).open(made["captureId"])).logs
    return [
        [log["timestamp"][:23] + "Z", log["service"], log["level"], log["message"]]
        for log in with_whole_errors(logs)
    ]


def failures(rows):
    return sum(row[1] == "edge" and " status=5" in row[3] for row in rows)


def refresh(incident, rows):
    file_of(incident).write_bytes(packed := lzma.compress(json.dumps(rows).encode()))
    template = TEMPLATES / f"{incident}.toml"
    pin = f'sha256 = "{sha256(packed)}"'
    template.write_text(re.sub(r'sha256 = "\w*"', pin, template.read_text()))


def prove(incident, options):
    rows = record(incident, with_cause=True)
    spared = None if options.only_with_cause else failures(record(incident, with_cause=False))
    print(f"| `{incident}` | {len(rows):,} | {failures(rows)} | {spared} |", flush=True)
    sound = failures(rows) > 0 and not spared
    if options.refresh and sound:
        refresh(incident, rows)
    return sound


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    known = list(load_stack(MARKET / "stack.toml").spec.faults)
    parser.add_argument("incidents", nargs="*", default=known)
    parser.add_argument("--refresh", action="store_true")
    parser.add_argument("--only-with-cause", action="store_true")
    options = parser.parse_args()
    print("| Incident | Lines | Failed requests | Without the cause |\n|---|---|---|---|")
    with ThreadPoolExecutor(AT_ONCE) as threads:
        sound = list(threads.map(lambda name: prove(name, options), options.incidents))
    return 0 if all(sound) else 1


if __name__ == "__main__":
    sys.exit(main())
