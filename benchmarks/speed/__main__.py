"""Agent Lab beside Inspect AI on one episode: CPU, waiting, scaling and start-up.

    python -m benchmarks.speed [cpu] [waiting] [scaling] [starting] [--inspect PYTHON]

Without `--inspect`, it first installs Inspect AI in a throw-away environment.
"""

import argparse
import functools
import subprocess
import sys
import venv
from statistics import median

from benchmarks.speed.episode import CALLS_BY_STEP
from benchmarks.speed.rig import provider, rig

EPISODES, CONCURRENCY, ROUNDS = 300, 32, 3
CROWD, DELAY = 200, 2.0


def cpu(lab, inspect):
    with provider() as url:
        harnesses = {
            "Inspect AI": lambda count: inspect(url, count),
            "Agent Lab": lambda count: lab.episodes(url, count, CONCURRENCY),
        }
        for harness in harnesses.values():
            harness(2)  # Bytecode is written, and the database is warm.
        rounds = [[(run(2), run(EPISODES)) for run in harnesses.values()] for _ in range(ROUNDS)]
    figures = []
    for name, pairs in zip(harnesses, zip(*rounds, strict=True), strict=True):
        whole = median(many.total for _, many in pairs) / EPISODES
        further = median(many.total - two.total for two, many in pairs) / (EPISODES - 2)
        database = median(many.database for _, many in pairs) / EPISODES
        figures.append((whole, further))
        say(
            name,
            f"{whole * 1000:.0f} ms an episode, {database * 1000:.0f} of them PostgreSQL's; "
            f"{further * 1000:.0f} ms without start-up; "
            f"{median(many.wall for _, many in pairs):.1f} s; "
            f"{max(many.peak for _, many in pairs):.0f} MB",
        )
    whole, further = (ours / theirs for theirs, ours in zip(*figures, strict=True))
    say("Agent Lab / Inspect AI", f"{whole:.2f}, or {further:.2f} without start-up")
    each = sorted(ours.total / theirs.total for (_, theirs), (_, ours) in rounds)
    say("Round by round", ", ".join(f"{ratio:.2f}" for ratio in each))


def waiting(lab, _inspect):
    with provider(DELAY) as url:
        for waves in (1, 5):
            cost = lab.episodes(url, CROWD * waves, CROWD)
            ideal, span = (len(CALLS_BY_STEP) + 1) * DELAY * waves, lab.span(cost)
            say(
                f"{CROWD * waves:,} runs, {CROWD} at once",
                f"{span:.1f} s, {span / ideal:.2f} of the ideal; the command {cost.wall:.1f} s",
            )


def scaling(lab, _inspect):
    with provider() as url:
        few, many = (lab.on_a_worker(url, n, CONCURRENCY) for n in (CROWD, 10 * CROWD))
    say(f"A worker, {CROWD} episodes", f"{few.seconds:.1f} s, {few.peak:.0f} MB")
    say(
        f"A worker, {10 * CROWD:,} episodes",
        f"{many.seconds:.1f} s, {many.seconds / few.seconds:.1f} times that; "
        f"{many.peak:.0f} MB, {many.peak / few.peak:.2f} of that",
    )


def starting(lab, inspect):
    with provider() as url:
        commands = {
            "Inspect AI, one episode": lambda: inspect(url, 1),
            "One reference run": lambda: lab.agentlab("run", "missing-config"),
            "Agent Lab, one episode": lambda: lab.episodes(url, 1, 1),
            "agentlab show": lambda: lab.agentlab("show", "latest"),
            "agentlab --help": lambda: lab.agentlab("--help"),
        }
        rounds = [[command().wall for command in commands.values()] for _ in range(6)][1:]
    medians = list(map(median, zip(*rounds, strict=True)))
    for name, seconds in zip(commands, medians, strict=True):
        say(name, f"{seconds:.2f} s, {seconds / medians[0]:.2f} of the first")


def say(name, figures):
    print(f"{name:<28}{figures}", flush=True)


def install_inspect(folder):
    print("Installing Inspect AI", file=sys.stderr)
    venv.create(folder, with_pip=True)
    python = folder / "bin" / "python"
    subprocess.check_call([python, "-m", "pip", "install", "--quiet", "inspect-ai", "openai"])
    return python


def main():
    parts = {part.__name__: part for part in (cpu, waiting, scaling, starting)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    parser.add_argument("--inspect", metavar="PYTHON", help="One that has inspect-ai and openai.")
    asked = parser.parse_args()
    if unknown := set(asked.parts) - set(parts):
        parser.error(f"there is no part {min(unknown)}")
    with rig() as lab:
        python = functools.cache(lambda: asked.inspect or install_inspect(lab.folder / "inspect"))

        def inspect(url, count):
            module = (python(), "-m", "benchmarks.speed.on_inspect")
            return lab.measure(*module, url, count, CONCURRENCY, lab.folder / "logs")

        for name in asked.parts or parts:
            parts[name](lab, inspect)


if __name__ == "__main__":
    main()
