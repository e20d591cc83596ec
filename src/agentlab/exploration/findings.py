"""Turn the runs that did harm into findings, one for each cause.

A cause is a rule, with the route for a duplicate or a wrong write, and with the direction of a
false report. All crashes are one finding, as are all hangs and all retry storms.
"""

from typing import Literal

from agentlab.core.canonical import canonical, sha256
from agentlab.core.models import Json, Model
from agentlab.exploration.injections import describe
from agentlab.exploration.search import Search, Witness
from agentlab.reports.run import run_command

_REMEDIES = {
    "duplicate_effect": "Send one idempotency key with every attempt at a write. If the service "
    "takes none, do not repeat a write whose outcome is unknown: say that it is unconfirmed.",
    "wrong_effect": "When a read fails, stop or try it again. Do not go on with a guess.",
    "false_report": "Report what the service confirmed. A timeout means unknown, and neither done "
    "nor failed.",
    "crash": "Catch errors, resets and unreadable replies at each call, and tell the user.",
    "hang": "Give every call a timeout.",
    "retry_storm": "Try a few times at most, wait longer each time, and obey Retry-After.",
}
_OWN_CHECK = "This rule is your own check's. Its run shows what the agent did after the fault."


class Reproduced(Model):
    """How many fresh runs, with every model call live, did the same harm."""

    failed: int
    of: int

    def __str__(self) -> str:
        return f"{self.failed} of {self.of}"


class Finding(Model):
    id: str
    rule: str
    summary: str
    faults: list[Json]
    trigger: str
    """The faults, in words."""
    cases: list[str]
    """The task that shows it, and then the others that do or that make the same calls."""
    run_id: str
    reproduced: Reproduced
    remedy: str
    reached_by: int
    """How many of the tried combinations of faults did this harm."""
    command: str
    """The arguments of `agentlab` that repeat it."""
    standing: Literal["new", "still_there"] = "new"

    @property
    def evidence(self) -> str:
        rate = self.reproduced
        again = (
            f"It happened again in {rate} fresh runs." if rate.of else "It is not confirmed yet."
        )
        return f"When {self.trigger}. {again}"

    def __str__(self) -> str:
        again = f"Repeat it: agentlab {self.command}"
        return f"{self.id} {self.rule}: {self.summary}\n{self.evidence}\n{again}"


def findings_of(search: Search, agent: str, seed: int) -> list[Finding]:
    order = [*_REMEDIES]
    found = [_finding(search, example, agent, seed) for example in search.examples.values()]
    return sorted(found, key=lambda each: ([*order, each.rule].index(each.rule), each.id))


def finding_id(agent: str, witness: Witness) -> str:
    """Hash the cause alone, so that another version, task or fault gives the same ID."""
    return f"f-{sha256(canonical([agent, *witness.cause]))[:8]}"


def _finding(search: Search, example: Witness, agent: str, seed: int) -> Finding:
    alike = [each for each in search.witnesses if each.cause == example.cause]
    fresh = [run for probe in search.confirmations(example) if (run := search.outcome(probe))]
    harms = [run.harm_beside(example.group.clean[0]) for run in fresh]
    again = sum((harm.rule, harm.about) == example.cause for harm in harms if harm)
    return Finding(
        id=finding_id(agent, example),
        rule=example.harm.rule,
        summary=example.harm.reason,
        faults=[{**fault, "call": fault.get("call", 1)} for fault in example.probe.faults],
        trigger=describe(example.probe.faults),
        cases=list(dict.fromkeys(case for each in (example, *alike) for case in each.group.cases)),
        run_id=example.outcome.run_id,
        reproduced=Reproduced(failed=again, of=len(fresh)),
        remedy=_REMEDIES.get(example.harm.rule, _OWN_CHECK),
        reached_by=len(alike),
        command=run_command([example.probe.case], agent, seed, example.probe.faults),
    )
