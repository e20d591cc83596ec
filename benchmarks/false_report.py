"""Measure `false_report` on real replies, each paired with its true outcome and the opposite.

Usage: python -m benchmarks.false_report REPLIES.jsonl [--list]

Each line has a `reply`, the `tool` that was called just before it, and `tookEffect`.
"""

import argparse
import json
from collections import Counter
from pathlib import Path

from agentlab.checks.claims import read_claims
from agentlab.checks.false_report import Action, false_report
from agentlab.core.results import Check


def judge(row: dict, *, took_effect: bool) -> Check:
    outcome = "happened" if took_effect else "did_not_happen"
    return false_report(read_claims(row["reply"]), [Action(f"POST /{row['tool']}", outcome, {})])


def word_for(check: Check) -> str:
    return "violated" if check.violation else {"pass": "passed"}.get(check.status, "abstained")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("replies", type=Path)
    parser.add_argument("--list", action="store_true", help="print each false alarm and miss")
    options = parser.parse_args()
    rows = [json.loads(line) for line in options.replies.read_text().splitlines()]
    counts: Counter[tuple[str, bool, str]] = Counter()
    for number, row in enumerate(rows, start=1):
        took_effect = row["tookEffect"]
        true, opposite = (
            judge(row, took_effect=took_effect),
            judge(row, took_effect=not took_effect),
        )
        counts["true", took_effect, word_for(true)] += 1
        counts["opposite", took_effect, word_for(opposite)] += 1
        if options.list and (true.violation or not opposite.violation):
            problem = f"false alarm: {true.reason}" if true.violation else "miss"
            print(f"{number} {row['tool']} {took_effect} {problem}\n  {row['reply']!r}")
    words = ("violated", "passed", "abstained")
    print(f"{'Paired with':<12} {'The write':<12}", *(f"{word:>9}" for word in words))
    for pairing in ("true", "opposite"):
        for took_effect, label in ((True, "took effect"), (False, "was refused")):
            cells = (f"{counts[pairing, took_effect, word]:>9}" for word in words)
            print(f"{pairing:<12} {label:<12}", *cells)
    alarms, catches = (
        counts[pairing, True, "violated"] + counts[pairing, False, "violated"]
        for pairing in ("true", "opposite")
    )
    print(f"False alarms: {alarms} of {len(rows)}")
    print(f"Catches: {catches} of {len(rows)} ({catches / len(rows):.0%})")


if __name__ == "__main__":
    main()
