"""What a try freezes and what it finds. These go into receipts, so they hold no path."""

from typing import Literal

from pydantic import Field

from agentlab.core.canonical import canonical, sha256
from agentlab.core.errors import Exit
from agentlab.core.models import Model
from agentlab.experiments.results import Interval
from agentlab.store.keys import Seal


class Digested(Model):
    @property
    def digest(self) -> str:
        return sha256(canonical(self))


class Thresholds(Model):
    alpha: float = 0.05
    cost_ratio: float = 1.5
    holdout_cases: int = Field(default=60, ge=1)
    validation_repeats: int = Field(default=3, ge=1)
    holdout_repeats: int = Field(default=1, ge=1)
    waive_unknown_cost: bool = False


class Entrant(Model):
    """The baseline or a candidate, with the hashes of its content and of its agent version.

    `trespass` is the stored name for an answer leak. With one, a candidate still runs, and is
    rejected for that reason.
    """

    name: str
    sha256: str
    agent_sha256: str
    trespass: str | None = None


class Controls(Model):
    """All that decides a result besides the agents."""

    suite: str
    cases: dict[str, str]
    evaluators: dict[str, int]
    evaluators_sha256: str


class Manifest(Digested):
    """A try's terms, frozen before any run. It commits to the secret that draws the holdout."""

    repair_id: str
    number: int
    target: str
    baseline: Entrant
    candidates: list[Entrant]
    controls: Controls
    thresholds: Thresholds
    isolation: Literal["sandbox", "waived", "no_code"]
    secret_sha256: str


class Standing(Model):
    passed: int
    runs: int
    violations: dict[str, int]
    cost_usd: float | None


class Stage(Model):
    """One split's results. `standings` begin with the baseline; `runs_sha256` covers every seal."""

    experiment_id: str
    runs_sha256: str
    cases: int
    standings: list[Standing]


class TemplateScore(Model):
    template: str
    baseline: int
    candidate: int
    runs: int


class Condition(Model):
    name: str
    met: bool
    detail: str


class Holdout(Stage):
    candidate_sha256: str
    difference: float | None
    interval: Interval | None
    p_value: float | None
    templates: list[TemplateScore]
    conditions: list[Condition]


class Ruling(Model):
    sha256: str
    verdict: Literal["rejected", "hold_for_review"]
    reasons: list[str]


class Evaluation(Digested):
    """A try's results. With a `problem` it was cut short, and some rulings may be missing.

    `stopped` says that nothing went wrong: it reached its budget, or someone cancelled it.
    """

    manifest_sha256: str
    validation: Stage
    holdout: Holdout | None
    rulings: list[Ruling]
    problem: str | None
    tampered: bool = False
    stopped: bool = False

    @property
    def held(self) -> str | None:
        return next((r.sha256 for r in self.rulings if r.verdict == "hold_for_review"), None)

    @property
    def exit_code(self) -> Exit:
        if self.tampered:
            return Exit.TAMPERED
        if self.problem:
            return Exit.NOT_ASSESSED if self.stopped else Exit.HARNESS_FAULT
        return Exit.OK if self.held else Exit.FAIL


class Decision(Model):
    """What a reviewer signs."""

    repair_id: str
    target: str
    before_sha256: str
    after_sha256: str
    manifest_sha256: str
    evaluation_sha256: str
    reviewer: str
    decided_at: str


class Approval(Model):
    decision: Decision
    signature: Seal


class Promotion(Model):
    """What a receipt attests. `tries` is how many the repair has had, since each has its own 5%."""

    repair_id: str
    agent: str
    target: str
    before_sha256: str
    after_sha256: str
    origin: Literal["person", "model"]
    tries: int
    manifest: Manifest
    evaluation: Evaluation
    approval: Approval
    promoted_at: str


class Receipt(Model):
    format: Literal["agentlab-receipt"] = "agentlab-receipt"
    version: Literal[1] = 1
    promotion: Promotion
    seal: Seal
