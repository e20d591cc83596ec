"""`agentlab.run`, `agentlab.explore` and `agentlab.compare`: the commands, for a Python caller."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Annotated, TypeVar

from pydantic import Field, StringConstraints, ValidationError

from agentlab.cases.catalogue import cases_named
from agentlab.cases.suites import load_suite
from agentlab.cases.varied import with_given_faults
from agentlab.core.errors import (
    MISTAKES_IN_FILES,
    BadInput,
    Exit,
    HarnessFault,
    LabError,
    Stopped,
    Tampered,
)
from agentlab.core.models import Json, Table, explain
from agentlab.experiments import wording
from agentlab.experiments.foreground import run_experiment
from agentlab.experiments.lifecycle import Admitted, start_experiment
from agentlab.experiments.plan import DEFAULT_REPEATS, draft_plan, source_of, stopping_early
from agentlab.experiments.report import ExperimentReport, load_experiment
from agentlab.exploration.lifecycle import (
    DEFAULT_DEPTH,
    Request,
    cases_to_explore,
    run_exploration,
    start_exploration,
)
from agentlab.exploration.report import ExplorationReport, load_exploration
from agentlab.reports.run import RunReport, report
from agentlab.runner.admission import check_runnable
from agentlab.runner.agent_versions import agent_named
from agentlab.runner.execute import enqueue_run
from agentlab.runner.foreground import case_to_run, run_job
from agentlab.runner.jobs import Job
from agentlab.store.lab import Lab
from agentlab.terminal.exploration import ExplorationPrinter
from agentlab.terminal.output import say
from agentlab.terminal.progress import ExperimentPrinter, print_step
from agentlab.upkeep.startup import open_configured_lab

T = TypeVar("T")
Name = str | os.PathLike[str]

_ERRORS: dict[Exit, type[LabError]] = {
    kind.exit_code: kind for kind in (BadInput, HarnessFault, Stopped, Tampered)
}
_Text = Annotated[str, StringConstraints(pattern=r"\S")]


class _Options(Table):
    """The limits on the options. A blank name must not fall back to a default that costs money."""

    agent: _Text | None = None
    model: _Text | None = None
    base_url: _Text | None = None
    seed: int = Field(ge=0, lt=2**31, strict=True)
    max_cost: float | None = Field(ge=0, strict=True)
    repeats: int = Field(default=1, ge=1, le=10_000, strict=True)
    depth: int = Field(default=1, ge=1, le=5, strict=True)
    max_runs: int | None = Field(default=None, ge=1, le=100_000, strict=True)
    concurrency: int = Field(default=1, ge=1, le=1000, strict=True)


def run(
    case: Name | None = None,
    *,
    capture: str | None = None,
    agent: Name | None = None,
    model: str | None = None,
    base_url: str | None = None,
    faults: Sequence[Json] | None = None,
    seed: int = 0,
    max_cost: float | None = None,
) -> RunReport:
    """Let an agent attempt a case or a recording once, as `agentlab run` does.

    `faults` replace the case's own, and have the keys of its `[[faults]]`.

    An agent's failure is a result. A harness fault, tampering or bad input raises a `LabError`.
    """
    name = None if agent is None else _text(agent)
    _check(agent=name, model=model, base_url=base_url, seed=seed, max_cost=max_cost)
    chosen = case_to_run(None if case is None else _text(case), capture)
    chosen = chosen if faults is None else with_given_faults(chosen, faults)
    with _lab_on_demand() as lab:
        found = agent_named(name, lab, model=model, base_url=base_url)
        check_runnable(found, max_cost)

        def enqueue(worker: int) -> Job:
            return enqueue_run(
                opened,
                chosen,
                found,
                seed=seed,
                max_cost_usd=max_cost,
                worker=worker,
                varied=faults is not None,
            )

        opened = lab()
        saved = _run_on_own_loop(lambda stop: run_job(opened, enqueue, stop, print_step))
    shown = report(saved)
    if shown.error and shown.error.code in MISTAKES_IN_FILES:
        raise BadInput(shown.error.code, shown.error.message)
    if saved.exit_code in (Exit.HARNESS_FAULT, Exit.TAMPERED) or shown.status == "cancelled":
        code = shown.error.code if shown.error else shown.verdict
        raise _ERRORS[saved.exit_code](code, shown.reason, f"See `agentlab show {shown.id[:8]}`.")
    return shown


def explore(
    *cases: Name | Sequence[Name],
    agent: Name,
    suite: str | None = None,
    depth: int = DEFAULT_DEPTH,
    max_runs: int | None = None,
    max_cost: float | None = None,
    stale_reads: bool = False,
    seed: int = 0,
    concurrency: int = 8,
) -> ExplorationReport:
    """Fail each call that an agent makes, as `agentlab explore` does.

    Findings and a budget that ran out are results, so assert `passed`, and not that `findings` is
    empty. It raises a `LabError` if there was nothing to explore, or a harness fault stopped it.
    """
    name = _text(agent)
    _check(
        agent=name,
        seed=seed,
        max_cost=max_cost,
        depth=depth,
        max_runs=max_runs,
        concurrency=concurrency,
    )
    named = [
        _text(one) for each in cases for one in (each if isinstance(each, list | tuple) else [each])
    ]
    source, chosen = cases_to_explore(named, suite)
    with _lab_on_demand() as lab:
        found = agent_named(name, lab)
        request = Request(
            name, found, chosen, source, depth, max_runs, max_cost, seed, concurrency, stale_reads
        )

        def begin(worker: int) -> Admitted:
            return start_exploration(opened, request, worker=worker)

        opened, printer = lab(), ExplorationPrinter()
        made = _run_on_own_loop(
            lambda stop: run_exploration(
                opened, begin, concurrency=concurrency, stop=stop, on_update=printer
            )
        )
        shown = load_exploration(opened, made)
    if shown.exit_code not in (Exit.OK, Exit.FAIL, Exit.NOT_ASSESSED) or shown.problem:
        raise _ERRORS[shown.exit_code](
            shown.halted.code if shown.halted else "incomplete", str(shown)
        )
    return shown


def compare(
    baseline: Name,
    candidate: Name,
    *others: Name,
    suite: str | None = None,
    cases: Name | Sequence[Name] = (),
    repeats: int = DEFAULT_REPEATS,
    all_runs: bool = False,
    seed: int = 0,
    concurrency: int = 8,
    max_cost: float | None = None,
) -> ExperimentReport:
    """Run agents on the same cases and seeds, as `agentlab compare` does.

    It raises a `LabError` unless every run was judged, so that no assertion rests on a part.
    """
    names = [_text(name) for name in (baseline, candidate, *others)]
    for name in names:
        _check(agent=name, seed=seed, max_cost=max_cost, repeats=repeats, concurrency=concurrency)
    if bool(suite) == bool(cases):
        raise BadInput("usage", "Give either `suite` or `cases`.", 'Try suite="quick".')
    named = list(map(_text, [cases] if isinstance(cases, str | os.PathLike) else cases))
    chosen = load_suite(suite) if suite else cases_named(named)
    with _lab_on_demand() as lab:
        entrants = [(name, agent_named(name, lab)) for name in names]
        source = suite or source_of(named, chosen)
        draft = draft_plan(entrants, chosen, source=source, repeats=repeats, seed=seed)
        draft = draft if all_runs else stopping_early(draft)

        def enqueue(worker: int) -> Admitted:
            return start_experiment(opened, draft, max_cost_usd=max_cost, worker=worker)

        opened = lab()
        found = _run_on_own_loop(
            lambda stop: run_experiment(
                opened, enqueue, concurrency=concurrency, stop=stop, on_update=ExperimentPrinter()
            )
        )
        shown = load_experiment(opened, found)
    if shown.trouble:
        why = shown.halted.message if shown.halted else wording.incomplete(shown)
        raise _ERRORS[shown.trouble](
            shown.halted.code if shown.halted else "incomplete",
            why or shown.integrity.reason,
            f"See `agentlab experiment show {shown.id[:8]}`.",
        )
    return shown


def _text(name: object) -> str:
    if not isinstance(name, str | os.PathLike):
        raise BadInput("usage", f"Give an agent or a case by name or path, and not as {name!r}.")
    return str(os.fspath(name))


def _check(**options: object) -> None:
    try:
        _Options.model_validate(options)
    except ValidationError as error:
        raise BadInput("usage", f"{explain(error)}.") from None


@contextmanager
def _lab_on_demand() -> Iterator[Callable[[], Lab]]:
    """Open the lab on first use, and close it at the end.

    A mistake in a name needs no database, and a long test session keeps no connections.
    """
    with ExitStack() as stack:

        @cache
        def lab() -> Lab:
            opened = open_configured_lab(say)
            stack.callback(opened.database.close)
            return opened

        yield lab


def _run_on_own_loop(work: Callable[[asyncio.Event], Awaitable[T]]) -> T:
    """Run async work on a new thread, as the caller's may have a loop. Ctrl+C stops it cleanly."""
    interrupted: Future[None] = Future()

    async def main() -> T:
        stop = asyncio.Event()
        asyncio.wrap_future(interrupted).add_done_callback(lambda _: stop.set())
        return await work(stop)

    with ThreadPoolExecutor(1, thread_name_prefix="agentlab") as thread:
        working = thread.submit(lambda: asyncio.run(main()))
        try:
            return working.result()
        finally:
            if not working.done():
                interrupted.set_result(None)
