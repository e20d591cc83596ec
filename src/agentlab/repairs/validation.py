"""One try at a repair: freeze the controls, run the validation split, and then the holdout.

A try counts once its manifest is frozen. One that is cut short is never resumed, and counts
against no candidate unless that one alone could not start. The next draws a new secret.
"""

import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from agentlab.agents.process.isolation import not_blind, why_unconfined
from agentlab.cases.catalogue import USER_CASES
from agentlab.core.agents import Agent
from agentlab.core.canonical import sha256
from agentlab.core.errors import BadInput, Refused
from agentlab.core.files import as_bytes
from agentlab.core.phrases import counted, listed
from agentlab.experiments.lifecycle import Admitted, check_draft, start_experiment
from agentlab.experiments.plan import Draft
from agentlab.llm.tap.routes import routes_of
from agentlab.process.sandbox.choice import find_sandbox
from agentlab.repairs.answer_leaks import find_answer_leak
from agentlab.repairs.candidates import OpenRepair, open_repair
from agentlab.repairs.evaluation import Protocol, candidate_for_holdout, evaluate
from agentlab.repairs.evidence import check_controls
from agentlab.repairs.findings import Entrant, Manifest, Thresholds
from agentlab.repairs.history import load_repair, record, validation_lock
from agentlab.repairs.material import material_for
from agentlab.repairs.repair import Evaluated, Frozen, Proposed, Repair
from agentlab.runner.budget import spending
from agentlab.store.files import get_file, put_files
from agentlab.store.lab import Lab
from agentlab.store.locks import exclusively
from agentlab.store.records import new_id

ExperimentRunner = Callable[[Callable[[int | None], Admitted]], object]
"""Runs an experiment to its end. It admits it with its own worker's number, or with None."""


@dataclass(frozen=True)
class Terms:
    """The options of one try. Each of `candidates` is a name, or the start of a hash."""

    suite: str | None = None
    thresholds: Thresholds = field(default_factory=Thresholds)
    unisolated: bool = False
    max_cost_usd: float | None = None
    candidates: Sequence[str] = ()


def validate(
    lab: Lab, name: str, terms: Terms, run_experiment: ExperimentRunner, say: Callable[[str], None]
) -> Repair:
    repair_id = load_repair(lab, name).id
    with exclusively(lab.database, validation_lock(repair_id)) as alone:
        if not alone:
            raise BadInput("conflict", "That repair is being validated.", "Wait for that to end.")
        protocol = _freeze(lab, open_repair(lab, repair_id, "frozen"), terms)
        frozen, budget = protocol.frozen, terms.max_cost_usd
        for line in _forecast_lines(lab, protocol, budget):
            say(line)

        def run(draft: Draft, experiment_id: str, holdout_of: str | None = None) -> None:
            run_experiment(
                lambda worker: start_experiment(
                    lab,
                    draft,
                    max_cost_usd=budget,
                    worker=worker,
                    experiment_id=experiment_id,
                    holdout_of=holdout_of,
                )
            )

        run(protocol.validation(), frozen.validation_id)
        if (chosen := candidate_for_holdout(lab, protocol)) is not None:
            say(f"{frozen.manifest.candidates[chosen].name} goes on to the holdout")
            budget = _budget_left(lab, frozen.validation_id, budget)
            run(protocol.holdout(chosen), frozen.holdout_id, holdout_of=repair_id)
        evaluation = evaluate(lab, protocol)
        if evaluation.held:
            check_controls(frozen)
        return record(lab, repair_id, Evaluated(evaluation=evaluation))


def _freeze(lab: Lab, opened: OpenRepair, terms: Terms) -> Protocol:
    """Record a try's manifest. Whatever is sure to fail is refused before it counts as a try."""
    material = material_for(lab, opened.repair, terms.suite)
    material.check_enough(terms.thresholds)
    entrants = _entrants(lab, opened, terms.candidates)
    isolation = _isolation(opened.baseline, [entry for entry, _ in entrants], terms.unisolated)
    secret = secrets.token_hex(32)
    manifest = Manifest(
        repair_id=opened.repair.id,
        number=len(opened.repair.tries) + 1,
        target=opened.target.shown,
        baseline=Entrant(
            name=opened.target.shown,
            sha256=sha256(opened.before),
            agent_sha256=opened.baseline.ref.sha256,
        ),
        candidates=[_entered(lab, opened, entry, agent) for entry, agent in entrants],
        controls=material.controls(),
        thresholds=terms.thresholds,
        isolation=isolation,
        secret_sha256=sha256(secret.encode()),
    )
    frozen = Frozen(
        manifest=manifest,
        secret=secret,
        cases_folder=str(USER_CASES.absolute()),
        validation_id=new_id(),
        holdout_id=new_id(),
    )
    protocol = Protocol(frozen, material, [opened.baseline, *(agent for _, agent in entrants)])
    for draft in (protocol.validation(), protocol.holdout(0)):
        check_draft(lab, draft, terms.max_cost_usd)
    with lab.database.transaction() as connection:
        put_files(connection, [opened.before])
    record(lab, opened.repair.id, frozen)
    return protocol


def _entrants(lab: Lab, opened: OpenRepair, asked: Sequence[str]) -> list[tuple[Proposed, Agent]]:
    """Choose the candidates asked for, or else those with no ruling, or else all that can run."""
    repair, fit = opened.repair, {}
    with lab.database.reading() as connection:
        for entry in repair.candidates.values():
            if not entry.refused:
                # The target may have been edited since, even into this very candidate.
                with suppress(BadInput):
                    content = get_file(connection, entry.sha256)
                    fit[entry.sha256] = entry, opened.target.applied(opened.baseline, content)
    if not fit:
        raise BadInput(
            "no_candidate",
            f"Repair {repair.id[:8]} has no candidate that would change {opened.target.shown}.",
            f"Add one with `agentlab repair propose {repair.id[:8]} --file FILE`, or with --model.",
        )
    known = [entry for entry, _ in fit.values()]
    wanted = {_one_of(known, name).sha256 for name in asked} or fit.keys() - repair.rulings.keys()
    return [each for name, each in fit.items() if name in wanted] or list(fit.values())


def _entered(lab: Lab, opened: OpenRepair, entry: Proposed, agent: Agent) -> Entrant:
    found = None
    if agent.definition.runs_code:
        content = as_bytes(agent.files[opened.target.name])
        found = find_answer_leak(opened.target, opened.before, content, lab.settings.home)
    return Entrant(
        name=entry.name, sha256=entry.sha256, agent_sha256=agent.ref.sha256, trespass=found
    )


def _one_of(known: list[Proposed], name: str) -> Proposed:
    named = [each for each in known if each.name == name]
    match named or [each for each in known if each.sha256.startswith(name.strip().lower())]:
        case [only]:
            return only
    choices = listed([f"{each.name} ({each.sha256[:8]})" for each in known], most=10)
    raise BadInput(
        "no_candidate",
        f"{name[:80]!r} does not name exactly one candidate that can be tried.",
        f"Give a name or a hash from: {choices}.",
    )


def _isolation(
    baseline: Agent, entries: list[Proposed], unisolated: bool
) -> Literal["sandbox", "waived", "no_code"]:
    if not baseline.definition.runs_code:
        return "no_code"
    by_models = [entry.name for entry in entries if entry.origin == "model"]
    if not unisolated or baseline.definition.isolate:
        _require_sandbox(waivable=not (by_models or baseline.definition.isolate))
        return "sandbox"
    if by_models:
        raise Refused(
            "needs_sandbox",
            f"A model wrote {listed(by_models)}, and a model's code runs only in the sandbox.",
            "Leave out --unisolated, or name only your own with --candidate. `agentlab doctor` "
            "says how to get a sandbox.",
        )
    if why := why_unconfined(baseline):
        raise not_blind(baseline, why)
    return "waived"


def _require_sandbox(*, waivable: bool) -> None:
    try:
        find_sandbox()
    except BadInput as error:
        waiver = " Or, for code that you trust, give --unisolated." if waivable else ""
        raise BadInput(error.code, error.message, f"{error.next_step}{waiver}") from None


def _forecast_lines(lab: Lab, protocol: Protocol, budget: float | None) -> Iterator[str]:
    """Yield what a person should know about a try while they can still stop it."""
    manifest, forecast = protocol.frozen.manifest, check_draft(lab, protocol.holdout(0), budget)
    yield f"Try {manifest.number}, under manifest {manifest.digest[:12]}"
    yield f"If a candidate earns it, a holdout follows: {forecast.sentence}"
    if written := len(protocol.material.written_holdout):
        yield f"It has {counted(written, 'written-out case')}, which every try meets again."
    unknowable = forecast.most_cost_usd is None and not routes_of(protocol.agents[0]).tapped
    if unknowable and not manifest.thresholds.waive_unknown_cost:
        yield "The cost will be unknown, so nothing can pass the gate without --waive-unknown-cost."


def _budget_left(lab: Lab, experiment_id: str, budget: float | None) -> float | None:
    if not budget:
        return budget
    with lab.database.reading() as connection:
        spent = spending(connection, experiment_id)
    # Never quite nothing, which would be refused as a limit where it should halt as a budget.
    return max(budget - spent.settled_usd - spent.held_usd, 1e-9)
