"""Running each check twice: on what was saved, and again with a fault planted for it."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass

from sqlalchemy import text

from agentlab.store.tables import charges
from benchmarks.chaos.checks import Saved
from benchmarks.chaos.plants import PLANTS


@dataclass(frozen=True)
class Finding:
    claim: str
    examined: int
    faults: list[str]
    catches_a_plant: bool

    @property
    def holds(self):
        return bool(self.examined and self.catches_a_plant and not self.faults)


def audit(lab, seen, checks):
    with lab.database.reading() as connection:
        saved = Saved(connection, lab.keyring)
        results = {check: list(check(saved, seen)) for check in checks}
    findings = []
    for check, found in results.items():
        faults = list(filter(None, found))
        caught = len(_with_a_plant(lab, seen, check)) > len(faults)
        findings.append(Finding(check.__doc__, len(found), faults, caught))
    return findings


def _with_a_plant(lab, seen, check):
    with lab.database.transaction() as connection, ExitStack() as undo:
        undo.callback(connection.begin_nested().rollback)
        connection.execute(text("SET LOCAL session_replication_role = replica"))  # No triggers.
        saved = Saved(connection, lab.keyring)
        return list(filter(None, check(saved, PLANTS[check](saved, seen, undo))))


def tally(lab, seen):
    with lab.database.reading() as connection:
        saved = Saved(connection, lab.keyring)
        endings = Counter(f"{run.status} ({run.verdict})" for run in saved.runs.values())
        states = Counter(row.state for row in saved.rows(charges))
    return [
        f"Runs begun: {spelt(endings)}",
        f"The provider heard {len(seen.heard):,} requests. The ledger: {spelt(states)}",
    ]


def spelt(counts):
    return ", ".join(f"{count:,} {name}" for name, count in counts.most_common())


def table(findings):
    yield f"{'Check':54}{'Examined':>9}{'Faults':>8}  A planted fault"
    for each in findings:
        plant = "caught" if each.catches_a_plant else "MISSED"
        yield f"{each.claim:54}{each.examined:9,}{len(each.faults):8,}  {plant}"
    for each in findings:
        yield from (f"{each.claim}: {fault}" for fault in each.faults[:5])
