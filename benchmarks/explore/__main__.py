"""Explore agents whose bugs are known, and count what that takes.

python -m benchmarks.explore [bugs] [first] [calls] [time]
"""

import argparse
import json
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import ThreadingHTTPServer
from importlib import util
from statistics import mean, median

from agentlab.exploration.saved import RunReader
from agentlab.upkeep.startup import open_configured_lab
from benchmarks.explore.catalogue import subjects, write_project
from benchmarks.speed.rig import ROOT, rig

SEEDS = 20
AGENTS_AT_ONCE = 3


def say(name, figures):
    print(f"{name:<44}{figures}", flush=True)


def _explored(lab, chosen, *options):
    def explore(subject):
        words = ("explore", subject.service, "--agent", subject.name, "--json", *options)
        return subject, json.loads(lab.agentlab(*words, codes=(0, 1, 2)).output)

    write_project(lab.folder)
    # Several at once, since an agent that hangs only waits.
    with ThreadPoolExecutor(AGENTS_AT_ONCE) as pool:
        yield from pool.map(explore, chosen)


def bugs(lab):
    right = {True: [], False: []}
    for subject, found in _explored(lab, subjects()):
        rules = [each["rule"] for each in found["findings"]]
        ok = rules == [subject.rule] if subject.rule else found["complete"] and not rules
        right[bool(subject.rule)].append(ok)
        said = ", ".join(rules) or ("none" if found["complete"] else "incomplete")
        say(subject.name, f"{'' if ok else 'WRONG: '}{said}; {found['runs']} runs")
    for name, unsound in (
        ("Bugs found, each as one finding", True),
        ("Sound agents cleared", False),
    ):
        say(name, f"{sum(right[unsound])} of {len(right[unsound])}")


def first(lab):
    chosen = [each for each in subjects() if each.rule and each.faults_needed == 1]
    runs = {each: _runs_to_first(found) for each, found in _explored(lab, chosen, "--depth", "1")}
    for rule in ("", *dict.fromkeys(each.rule for each in chosen)):
        pairs = [pair for each, pair in runs.items() if rule in ("", each.rule)]
        ours, by_chance = (
            f"mean {mean(each):.1f}, median {median(each):.1f}" for each in zip(*pairs, strict=True)
        )
        say(f"{rule or 'Every rule'}: {len(pairs)} agents", f"{ours}; at random, {by_chance}")


def _runs_to_first(found):
    """In the order of the search, and on average in a random order of the same single faults.

    A fault for good that was not run does what that fault once did: it harmed, or had no retry.
    """
    lab = open_configured_lab(print)
    with lab.database.reading() as connection:
        attempts = RunReader(lab, found["id"]).read(connection)
    lab.database.close()
    harmed = [bool(each.outcome.violation) for each in attempts if each.probe.faults]
    grid = []
    for cell in (each for each in found["tried"] if not each["after"]):
        grid.append(
            grid[-1] if cell["forGood"] and not cell["runId"] else cell["state"] == "harmed"
        )
    orders = (random.Random(seed).sample(grid, len(grid)) for seed in range(SEEDS))
    return harmed.index(True) + 1, mean(order.index(True) + 1 for order in orders)


def _with_a_model(lab, tasks, timeout):
    """An agent of three calls on the support example's scripted model, which counts requests."""
    spec = util.spec_from_file_location("scripted", ROOT / "examples/support/scripted_model.py")
    spec.loader.exec_module(scripted := util.module_from_spec(spec))
    heard, respond = [], scripted.respond
    scripted.respond = lambda request: heard.append(1) or respond(request)
    server = ThreadingHTTPServer(("127.0.0.1", 0), scripted.Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    write_project(lab.folder)
    (lab.folder / "agents/bot.toml").write_text(
        'name = "bot"\nfolder = ".."\nenv = ["OPENAI_BASE_URL"]\n'
        f'command = ["{{python}}", "-S", "bot.py", "{{task}}", "{timeout}"]\n'
    )
    case = lab.folder / "scenarios/billing.toml"
    case.write_text(case.read_text().replace('task = "Refund order A-2."', 'tasks = "tasks.jsonl"'))
    rows = (json.dumps({"task": f"Refund order A-{number}."}) for number in range(tasks))
    (lab.folder / "scenarios/tasks.jsonl").write_text("\n".join(rows))
    lab.variables["OPENAI_BASE_URL"] = f"http://127.0.0.1:{server.server_port}/v1"
    cost = lab.agentlab("explore", "billing", "--agent", "bot", "--json", codes=(1,))
    server.shutdown()
    found = json.loads(cost.output)
    assert found["complete"] and found["modelCalls"]["live"] == len(heard), found["modelCalls"]
    return found, cost.wall


def calls(lab):
    for tasks in (30, 300):
        found, seconds = _with_a_model(lab, tasks, timeout=2)
        live, cells = found["modelCalls"]["live"], sum(not each["after"] for each in found["tried"])
        # A clean run makes three model calls, and no faulted one makes fewer than two.
        clean, grid = tasks * 3, tasks * cells * 2
        say(
            f"{tasks} tasks",
            f"{found['runs']} runs in {seconds:.0f} s; {live} live calls, {live / clean:.2f} times "
            f"the clean runs'; at most 1/{grid / live:.0f} of a grid of {tasks * cells:,} runs",
        )


def time(lab):
    for name, timeout in (("a timeout of 10 s", 10), ("no timeout", 0)):
        found, seconds = _with_a_model(lab, 1, timeout)
        say(f"One task of three calls, {name}", f"{seconds:.0f} s, {found['runs']} runs")


def main():
    parts = {part.__name__: part for part in (bugs, first, calls, time)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    asked = parser.parse_args().parts or list(parts)
    if unknown := set(asked) - set(parts):
        parser.error(f"there is no part {min(unknown)}")
    with rig() as lab:
        os.environ["AGENTLAB_HOME"] = str(lab.home)
        for name in asked:
            parts[name](lab)


if __name__ == "__main__":
    main()
