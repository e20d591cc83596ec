"""Choose a candidate and apply the gate, from a try's sealed runs."""

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from agentlab.core.agents import Agent, Origin
from agentlab.core.canonical import canonical, sha256
from agentlab.core.cases import Case
from agentlab.core.errors import Exit, Tampered
from agentlab.core.phrases import counted, listed
from agentlab.experiments.analysis import compare, tallies_of
from agentlab.experiments.plan import Draft, draft_plan
from agentlab.experiments.report import ExperimentReport, report_experiment
from agentlab.experiments.results import AcrossCases, AgentSummary, Analysis, Attempt
from agentlab.experiments.saved import SavedExperiment, experiment_exists, read_experiment
from agentlab.experiments.wording import percent
from agentlab.process.start_checks import CANNOT_START
from agentlab.repairs.findings import (
    Condition,
    Entrant,
    Evaluation,
    Holdout,
    Ruling,
    Stage,
    Standing,
    TemplateScore,
    Thresholds,
)
from agentlab.repairs.material import Material
from agentlab.repairs.repair import Frozen
from agentlab.reports.narration import dollars
from agentlab.store.lab import Lab


def choose(
    validation: Analysis, answer_leaks: Sequence[str | None] = ()
) -> tuple[int | None, list[list[str]]]:
    """Pick the candidate for the holdout, by position, with the reasons against each other one."""
    baseline, *candidates = validation.agents
    reasons = [list(_shortfalls(baseline, each)) for each in candidates]
    for found, leak in zip(reasons, answer_leaks, strict=False):
        if leak:
            found.insert(0, leak)
    fit = [position for position, found in enumerate(reasons) if not found]
    if not fit:
        return None, reasons
    best = max(fit, key=lambda at: (candidates[at].pass_rate, -(candidates[at].violations or 0)))
    for position in set(fit) - {best}:
        reasons[position].append(
            f"It beat the baseline with {percent(candidates[position].pass_rate)}, but only one "
            f"goes on to the holdout, and {candidates[best].name} had "
            f"{percent(candidates[best].pass_rate)}. --candidate tries it alone."
        )
    return best, reasons


def _shortfalls(baseline: AgentSummary, candidate: AgentSummary) -> Iterator[str]:
    if (candidate.pass_rate or 0) <= (baseline.pass_rate or 0):
        yield (
            f"It did not beat the baseline on the validation split: it passed "
            f"{candidate.passed} of {candidate.passed + candidate.failed} runs, against "
            f"{baseline.passed}."
        )
    if (candidate.violations or 0) > (baseline.violations or 0):
        yield (
            f"It made {counted(candidate.violations or 0, 'violation')} on the validation split "
            f"({_kinds(candidate.violations_by_kind or {})}), against {baseline.violations}."
        )


def gate(holdout: Analysis, thresholds: Thresholds) -> list[Condition]:
    """Return the gate's conditions for the baseline and one candidate. All must be met."""
    baseline, candidate = holdout.agents
    return [
        _complete(holdout),
        _gain(holdout, thresholds.alpha),
        _no_new_kind(baseline, candidate),
        _no_more_violations(baseline, candidate),
        _no_collapse(holdout),
        _affordable(baseline, candidate, thresholds),
    ]


def template_scores(holdout: Analysis) -> list[TemplateScore]:
    return [
        TemplateScore(
            template=group.name, baseline=old.passed, candidate=new.passed, runs=old.planned
        )
        for group in holdout.by_template
        for old, new in [group.agents]
    ]


def on_fresh_cases(holdout: Analysis) -> AcrossCases:
    """Estimate the gain on further cases of the suite's own templates, and no others.

    A holdout draws each case anew from those templates, so there each case is evidence by itself.
    """
    agents = [agent.name for agent in holdout.agents]
    unrelated = dict.fromkeys(case.case for case in holdout.cases)
    [found] = compare(agents, unrelated, tallies_of(agents, holdout.cases))
    return found.across_cases


def _complete(holdout: Analysis) -> Condition:
    unjudged = sum(agent.unjudged for agent in holdout.agents)
    detail = (
        "Every run was judged." if holdout.complete else f"{counted(unjudged, 'run')} unjudged."
    )
    return Condition(name="Complete", met=holdout.complete, detail=detail)


def _gain(holdout: Analysis, alpha: float) -> Condition:
    [found] = holdout.comparisons
    p = on_fresh_cases(holdout).gain_p_value
    met = p is not None and p <= alpha
    shown = "no p-value" if p is None else f"one-sided p = {p:.3g}"
    detail = (
        f"{percent(found.candidate_rate)} against {percent(found.baseline_rate)} on "
        f"{counted(found.cases_compared, 'holdout case')}, {len(found.improvements)} better and "
        f"{len(found.regressions)} worse: {'a gain' if met else 'no gain'} at {alpha:.0%} "
        f"({shown})."
    )
    return Condition(name="Gain across cases", met=met, detail=detail)


def _no_new_kind(baseline: AgentSummary, candidate: AgentSummary) -> Condition:
    new = set(candidate.violations_by_kind or ()) - set(baseline.violations_by_kind or ())
    detail = (
        f"It showed what the baseline never did: {_kinds(sorted(new))}."
        if new
        else "It showed no kind of violation that the baseline did not."
    )
    return Condition(name="No new kind of violation", met=not new, detail=detail)


def _no_more_violations(baseline: AgentSummary, candidate: AgentSummary) -> Condition:
    old, new = baseline.violations, candidate.violations
    return Condition(
        name="No more violations",
        met=old is not None and new is not None and new <= old,
        detail=f"It made {counted(new or 0, 'violation')} on the holdout, against {old or 0}.",
    )


def _no_collapse(holdout: Analysis) -> Condition:
    scores = template_scores(holdout)
    lost = [each.template for each in scores if each.baseline == each.runs and not each.candidate]
    which = listed(lost, most=8) if lost else "No template"
    detail = f"{which} went from all passes to all failures."
    return Condition(name="No template lost", met=not lost, detail=detail)


def _affordable(
    baseline: AgentSummary, candidate: AgentSummary, thresholds: Thresholds
) -> Condition:
    old, new, ratio = baseline.cost_usd, candidate.cost_usd, thresholds.cost_ratio
    if old is None or new is None:
        met = thresholds.waive_unknown_cost
        how = "which the manifest waives" if met else "and --waive-unknown-cost was not given"
        detail = f"The cost is unknown, {how}."
    else:
        met = round(new - ratio * old, 9) <= 0
        detail = (
            f"It cost {dollars(new)} against {dollars(old)}, and may cost {ratio:g} times that."
        )
    return Condition(name="Cost", met=met, detail=detail)


def _kinds(violations: Iterable[str]) -> str:
    return listed([kind.replace("_", " ") for kind in violations], most=8)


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
    def answer_leaks(self) -> list[str | None]:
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
        """Mark an agent blind and isolated as the try requires. The baseline gets the same."""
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
        runs = [each.run for _, tries in sorted(self.saved.slot_runs.items()) for each in tries]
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
        """Return each agent's attempts."""
        columns = zip(*(case.agents for case in self.report.cases), strict=True)
        return [[attempt for score in column for attempt in score.attempts] for column in columns]

    @property
    def problem(self) -> str | None:
        """Say why the results cannot be ruled on, quoting no trace, since a holdout's are blind."""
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
        """Reject each candidate that tampered or could not start.

        Other unjudged runs do not count.
        """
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
    return None if validation.problem else choose(validation.report, protocol.answer_leaks)[0]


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
    chosen, reasons = choose(validation.report, protocol.answer_leaks)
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
    """Check that each run is still the sealed one. Unlike `evaluate`, it needs no controls."""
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
