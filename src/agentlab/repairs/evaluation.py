"""From a try's sealed runs to its rulings. Accepting and promoting both work this out again."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from agentlab.contracts.agents import Agent, Origin
from agentlab.contracts.canonical import canonical, sha256
from agentlab.contracts.cases import Case
from agentlab.contracts.errors import Exit, Tampered
from agentlab.experiments.plan import Draft, draft_plan
from agentlab.experiments.report import ExperimentReport, report_experiment
from agentlab.experiments.results import Attempt
from agentlab.experiments.saved import SavedExperiment, experiment_exists, read_experiment
from agentlab.repairs.entries import Frozen
from agentlab.repairs.findings import Entrant, Evaluation, Holdout, Ruling, Stage, Standing
from agentlab.repairs.gate import choose, gate, on_fresh_cases, template_scores
from agentlab.repairs.material import Material
from agentlab.runs.lab import Lab
from agentlab.sandbox.starting import CANNOT_START

_OVERLAP = (
    "Another agent's run saw a change too, so it may not be this candidate's doing. Restore the "
    "files, and try it with --candidate and --concurrency 1."
)


@dataclass(frozen=True)
class Protocol:
    """The two experiments that a frozen try calls for. `agents` begin with the baseline."""

    frozen: Frozen
    material: Material
    agents: Sequence[Agent]

    @property
    def trespasses(self) -> list[str | None]:
        return [each.trespass for each in self.frozen.manifest.candidates]

    def validation(self) -> Draft:
        repeats = self.frozen.manifest.thresholds.validation_repeats
        everyone = range(len(self.agents))
        return self._draft("validation", self.material.split("validation"), everyone, repeats)

    def holdout(self, chosen: int) -> Draft:
        thresholds = self.frozen.manifest.thresholds
        cases = self.material.holdout(self.frozen.secret, thresholds.holdout_cases)
        return self._draft("holdout", cases, [0, chosen + 1], thresholds.holdout_repeats)

    def _draft(self, split: str, cases: list[Case], who: Sequence[int], repeats: int) -> Draft:
        manifest = self.frozen.manifest
        labels = ["baseline", *(f"{each.name} {each.sha256[:8]}" for each in manifest.candidates)]
        draft = draft_plan(
            [("", self._confined(self.agents[position])) for position in who],
            cases,
            source=f"{self.material.suite}/{split}",
            repeats=repeats,
            seed=random.Random(f"{split} seeds {self.frozen.secret}").getrandbits(128),
        )
        entrants = [
            agent.model_copy(update={"label": labels[position]})
            for agent, position in zip(draft.plan.agents, who, strict=True)
        ]
        plan = draft.plan.model_copy(update={"agents": entrants, "yardstick": None})
        return Draft(plan, draft.agents[: len(entrants)], cases)

    def _confined(self, agent: Agent) -> Agent:
        """The baseline too, so that the two meet the same surroundings."""
        # An agent that is read back only to check a plan has no origin, and is never run.
        origin = agent.origin or Origin(folder="", file="")
        confined = {"isolated": self.frozen.manifest.isolation == "sandbox", "blind": True}
        return agent.model_copy(update={"origin": origin.model_copy(update=confined)})


@dataclass(frozen=True)
class _Outcome:
    saved: SavedExperiment
    report: ExperimentReport

    @property
    def stage(self) -> Stage:
        runs = [each.run for _, tries in sorted(self.saved.tries.items()) for each in tries]
        seals = [run.seal.fingerprint if run and run.seal else None for run in runs]
        return Stage(
            experiment_id=self.saved.id,
            runs_sha256=sha256(canonical(seals)),
            cases=len(self.report.cases),
            standings=[
                Standing(
                    passed=agent.passed,
                    runs=agent.passed + agent.failed + agent.unjudged,
                    violations=agent.violations_by_kind or {},
                    cost_usd=agent.cost_usd,
                )
                for agent in self.report.agents
            ],
        )

    @property
    def attempts(self) -> list[list[Attempt]]:
        """By agent."""
        columns = zip(*(case.agents for case in self.report.cases), strict=True)
        return [[attempt for score in column for attempt in score.attempts] for column in columns]

    @property
    def problem(self) -> str | None:
        """Why its results cannot be ruled on. It quotes no trace, since a holdout's are blind."""
        report = self.report
        if report.complete:
            return None if report.integrity.status == "verified" else report.integrity.reason
        unjudged = sum(agent.unjudged for agent in report.agents)
        ours = ("tampered", "harness_fault")
        faults = (
            a.reason for kind in ours for its in self.attempts for a in its if a.verdict == kind
        )
        reason = next(faults, report.halted and report.halted.message)
        return f"{unjudged:,} of its {report.source} runs are unjudged. {reason or ''}".strip()

    def disqualified(self, candidates: Sequence[Entrant]) -> Iterator[Ruling]:
        """An unjudged run is no candidate's failure, unless it tampered or could not start."""
        halted, baseline = self.report.halted, self.report.agents[0]
        # Unless the baseline did start, the cause may lie with the machine.
        unfit = halted and halted.code == CANNOT_START and baseline.passed + baseline.failed > 0
        tampered = [[a.reason for a in its if a.verdict == "tampered"] for its in self.attempts]
        overlap = [_OVERLAP] if sum(map(bool, tampered)) > 1 else []
        for column, candidate in enumerate(candidates, start=1):
            faults = [a.reason for a in self.attempts[column] if a.verdict == "harness_fault"]
            if tampered[column]:
                reasons = [tampered[column][0] or "", *overlap]
            elif halted and unfit and halted.message in faults:
                reasons = [halted.message]
            else:
                continue
            yield Ruling(sha256=candidate.sha256, verdict="rejected", reasons=reasons)


def candidate_for_holdout(lab: Lab, protocol: Protocol) -> int | None:
    validation = _outcome(lab, protocol.frozen.validation_id, protocol.validation())
    return None if validation.problem else choose(validation.report, protocol.trespasses)[0]


def evaluate(lab: Lab, protocol: Protocol) -> Evaluation:
    frozen = protocol.frozen
    manifest, candidates = frozen.manifest, frozen.manifest.candidates
    validation = _outcome(lab, frozen.validation_id, protocol.validation())

    def found(rulings: list[Ruling], holdout: Holdout | None, last: _Outcome) -> Evaluation:
        return Evaluation(
            manifest_sha256=manifest.digest,
            validation=validation.stage,
            holdout=holdout,
            rulings=rulings,
            problem=last.problem,
            tampered=last.report.trouble == Exit.TAMPERED,
            stopped=last.report.trouble == Exit.NOT_ASSESSED,
        )

    if validation.problem:
        return found(list(validation.disqualified(candidates)), None, validation)
    chosen, reasons = choose(validation.report, protocol.trespasses)
    rulings = [
        Ruling(sha256=candidate.sha256, verdict="rejected", reasons=why)
        for candidate, why in zip(candidates, reasons, strict=True)
        if why
    ]
    if chosen is None:
        return found(rulings, None, validation)
    outcome = _outcome(lab, frozen.holdout_id, protocol.holdout(chosen))
    if outcome.problem:
        return found([*rulings, *outcome.disqualified([candidates[chosen]])], None, outcome)
    holdout = _summary(outcome, candidates[chosen], protocol)
    unmet = [condition.detail for condition in holdout.conditions if not condition.met]
    ruling = Ruling(
        sha256=holdout.candidate_sha256,
        verdict="rejected" if unmet else "hold_for_review",
        reasons=unmet or [condition.detail for condition in holdout.conditions],
    )
    return found([*rulings, ruling], holdout, outcome)


def check_runs(lab: Lab, evaluation: Evaluation) -> None:
    """That each run is still the sealed one. Unlike `evaluate`, it needs none of the controls."""
    for stage in filter(None, [evaluation.validation, evaluation.holdout]):
        if _outcome(lab, stage.experiment_id, None).stage.runs_sha256 != stage.runs_sha256:
            raise Tampered("seal_mismatch", "The runs are not the ones that were evaluated.")


def _outcome(lab: Lab, experiment_id: str, draft: Draft | None) -> _Outcome:
    with lab.database.reading() as connection:
        exists = experiment_exists(connection, experiment_id)
        saved = read_experiment(connection, experiment_id) if exists else None
    if saved is None or (draft and canonical(saved.plan) != canonical(draft.plan)):
        raise Tampered(
            "seal_mismatch", "One of the try's experiments is missing, or not as it was frozen."
        )
    report = report_experiment(lab, experiment_id)
    if report.integrity.broken:
        raise Tampered("seal_mismatch", f"On {report.source}: {report.integrity.reason}")
    return _Outcome(saved, report)


def _summary(outcome: _Outcome, candidate: Entrant, protocol: Protocol) -> Holdout:
    [comparison] = outcome.report.comparisons
    fresh = on_fresh_cases(outcome.report)
    return Holdout(
        **dict(outcome.stage),
        candidate_sha256=candidate.sha256,
        difference=comparison.difference,
        interval=fresh.interval,
        p_value=fresh.gain_p_value,
        templates=template_scores(outcome.report),
        conditions=gate(outcome.report, protocol.frozen.manifest.thresholds),
    )
