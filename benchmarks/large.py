"""Large experiments: the memory of moving one, and the time of its page.

    python -m benchmarks.large [memory] [pages]

One real repeat of `hasty` against `reference` is copied and sealed again, up to each size.
"""

import json
import sys
import time
from dataclasses import replace
from pathlib import Path
from statistics import median

from agentlab.core.settings import Settings
from agentlab.experiments.bundle import PackedAttempt, sealed, unsealed
from agentlab.experiments.plan import Plan
from agentlab.reports.export import read_export, write_export
from agentlab.runner.recovery import open_lab
from agentlab.store.keys import Keyring
from agentlab.store.records import check_record, new_id
from agentlab.store.saved_run import SavedRun
from benchmarks.speed.rig import rig
from tests.store.sealed import resealed
from tests.support.workbench import workbench

# A process starts with its parent's peak, so a small parent stands in between.
_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def copied(made, size):
    """Write a bundle of about that many runs, and return its file and its experiment's ID."""
    one, keyring = made.folder / "one.json", Keyring(Settings(home=made.home))
    if not one.exists():
        options = ("--suite", "quick", "--repeats", 1, "--export", one)
        made.agentlab("compare", "hasty", "reference", *options)
    export = read_export(one)
    part = unsealed(export, keyring)[0]
    by_id, width = {each.run.header.id: each for each in export}, part.plan.compared_runs
    first = {each.slot: by_id[each.run_id] for each in part.attempts}
    repeats = round(size / width)
    plan = Plan.model_validate({**part.plan.model_dump(), "seeds": part.plan.seeds * repeats})
    like = {(s.agent.label, s.case.id): first[n] for n, s in enumerate(part.plan.slots)}
    attempts = [PackedAttempt(new_id(), number, 1) for number in range(len(plan.slots))]

    def copies():
        for attempt, slot in zip(attempts, plan.slots, strict=True):
            record = like[slot.agent.label, slot.case.id]
            run = resealed(record.run, keyring, id=attempt.run_id, trial_id=new_id())
            record = replace(record, run=run, assessments=[])
            yield SavedRun(record, check_record(record, keyring))

    part = part.model_copy(update={"id": new_id(), "plan": plan, "attempts": attempts})
    write_export(copies(), path := made.folder / "many.json", experiment=sealed(part, keyring))
    return path, part.id


def memory(made):
    peaks, agentlab = {}, Path(sys.executable).with_name("agentlab")
    for size in (2_000, 20_000):
        path, name = copied(made, size)
        print(f"{size:,} runs, {path.stat().st_size / 2**20:.0f} MB", flush=True)
        for command in (("import", path), ("export", name, "-o", path), ("verify", path)):
            cost = made.measure(sys.executable, "-c", _PEAK, agentlab, *command)
            peak = int(cost.output) / 2**10
            ratio = peak / peaks.setdefault(command[0], peak)
            print(f"  {command[0]}: {peak:.0f} MB ({ratio:.2f}), {cost.wall:.0f} s", flush=True)


def pages(made):
    paths = {"the list": "/experiments"}
    for size in (200, 2_000):
        loaded = made.agentlab("import", copied(made, size)[0], "--json")
        paths[f"{size:,} runs"] = f"/experiments/{json.loads(loaded.output)['experimentId']}"
    seconds = {name: [] for name in paths}
    with workbench(open_lab(Settings(home=made.home))) as client:
        for name, path in list(paths.items()) * 21:
            began = time.perf_counter()
            client.get(path).raise_for_status()
            seconds[name].append(time.perf_counter() - began)
    for name, (first, *later) in seconds.items():
        ratio = median(later) / median(seconds["200 runs"][1:])
        print(f"{name}: {median(later) * 1e3:.0f} ms ({ratio:.2f}); at first {first * 1e3:.0f} ms")


if __name__ == "__main__":
    for measure in (memory, pages):
        if measure.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with rig() as made:
                measure(made)
