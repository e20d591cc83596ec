"""What a repair is tried on: a suite's validation split, and a holdout that cannot be learnt."""

import math
import random
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import select

from agentlab.cases.catalogue import USER_CASES, read_catalogue
from agentlab.cases.suites import load_suite
from agentlab.core.canonical import canonical, sha256
from agentlab.core.cases import Case
from agentlab.core.errors import BadInput
from agentlab.core.phrases import counted
from agentlab.core.settings import PACKAGE
from agentlab.repairs.findings import Controls, Thresholds
from agentlab.repairs.repair import Repair
from agentlab.runner.judge import evaluators
from agentlab.store.lab import Lab
from agentlab.store.runs import NEWEST_FIRST
from agentlab.store.tables import runs

DEFAULT_SUITE = "operator"

_LONGEST_TEMPLATE = 70  # A case's ID takes 80 characters, and ends in a dash and nine digits.
_EVALUATOR_PACKAGES = (
    "cases",
    "checks",
    "core",
    "experiments",
    "gateway",
    "repairs",
    "runner",
    "worlds",
)


@dataclass(frozen=True)
class Material:
    suite: str
    cases: Sequence[Case]
    generated: frozenset[str]

    def split(self, name: str) -> list[Case]:
        return [case for case in self.cases if f"{self.suite}/{name}" in case.suites]

    @property
    def template_cases(self) -> list[Case]:
        """Return one case of each template, if the holdout is a generated one."""
        if not any(case.id in self.generated for case in self.split("holdout")):
            return []
        made = {case.template: case for case in self.cases if case.id in self.generated}
        return list(made.values())

    @property
    def written_holdout(self) -> list[Case]:
        """Return the holdout cases that are not generated. Every try meets them again."""
        return [case for case in self.split("holdout") if case.id not in self.generated]

    def holdout(self, secret: str, size: int) -> list[Case]:
        """Draw a holdout. Templates take turns, and a new ID makes the world vary each case."""
        chance, template_cases = random.Random(f"holdout {secret}"), self.template_cases
        chance.shuffle(template_cases)
        numbers = chance.sample(range(10**8, 10**9), size if template_cases else 0)
        drawn = [
            case.model_copy(
                update={
                    "id": f"{str(case.template)[:_LONGEST_TEMPLATE]}-{number}",
                    "suites": (self.suite, f"{self.suite}/holdout"),
                }
            )
            for position, number in enumerate(numbers)
            for case in [template_cases[position % len(template_cases)]]
        ]
        return [*drawn, *self.written_holdout]

    def controls(self) -> Controls:
        return Controls(
            suite=self.suite,
            cases={case.id: sha256(canonical(case)) for case in self.cases},
            evaluators={name: n for case in self.cases for name, n in evaluators(case).items()},
            evaluators_sha256=_evaluators_sha256(),
        )

    def require(self, *splits: str) -> None:
        if absent := [name for name in splits if not self.split(name)]:
            raise BadInput(
                "invalid_suite",
                f"The suite {self.suite} has no {' or '.join(absent)} split.",
                f'Give some of its cases suites = ["{self.suite}/{absent[0]}"].',
            )

    def check_enough(self, thresholds: Thresholds) -> None:
        self.require("validation", "holdout")
        # Even a gain on every one of n cases has a chance of 1 in 2^n.
        needed = math.ceil(-math.log2(thresholds.alpha))
        if (size := len(self.holdout("", thresholds.holdout_cases))) < needed:
            raise BadInput(
                "suite_too_small",
                f"A holdout of {counted(size, 'case')} is too small for the gate ever to pass: a "
                f"gain at {thresholds.alpha:.0%} takes at least {needed} cases that improve.",
                "Raise --holdout-cases."
                if self.template_cases
                else f"Add cases to {self.suite}/holdout.",
            )


def material_for(
    lab: Lab, repair: Repair, suite: str | None, *, failed_by: str | None = None
) -> Material:
    """Load the given suite, or else the one last tried, or else the one that failed."""
    last = repair.tries[-1].frozen if repair.tries else None
    suite = suite or (last.manifest.controls.suite if last else _failed(lab, repair, failed_by))
    try:
        return load_material(suite, USER_CASES)
    except BadInput as error:
        if error.code != "unknown_suite" or not last or last.manifest.controls.suite != suite:
            raise
        # The guard and the sandbox protect this folder's cases, so another's cannot stand in.
        where = f"The last try found it from {Path(last.cases_folder).parent}. Run this there."
        raise BadInput(error.code, error.message, where) from None


def _failed(lab: Lab, repair: Repair, version: str | None) -> str:
    """Find the first suite with splits among the repair's runs, then this version's failures."""
    named = runs.c.id.in_(repair.run_ids)
    failed = (runs.c.agent_sha256 == version) & (runs.c.verdict == "fail")
    query = select(runs.c.case_id).where(named | failed).order_by(named.desc(), *NEWEST_FIRST)
    with lab.database.reading() as connection:
        case_ids = connection.scalars(query).all()
    catalogue = read_catalogue(USER_CASES)
    for case_id in filter(None, dict.fromkeys(case_ids)):
        with suppress(BadInput):  # The case may be gone, or belong to another folder.
            for name in catalogue.load(case_id).suites:
                suite, _, split = name.partition("/")
                if split in ("development", "validation", "holdout"):
                    return suite
    return DEFAULT_SUITE


def load_material(suite: str, folder: Path) -> Material:
    """Load a whole suite. `folder` holds the user's own cases."""
    if "/" in suite:
        raise BadInput(
            "invalid_suite",
            "A repair needs a whole suite, whose splits it uses each for its own purpose.",
            f"Give --suite {suite.partition('/')[0]}.",
        )
    catalogue = read_catalogue(folder)
    cases = load_suite(suite, catalogue)
    generated = frozenset(case.id for case in cases if catalogue.sources[case.file_id][0].suite)
    return Material(suite, cases, generated)


def _evaluators_sha256() -> str:
    """Hash the code that draws, runs and judges cases, wherever it is installed."""
    sources = [path for name in _EVALUATOR_PACKAGES for path in (PACKAGE / name).rglob("[!.]*.py")]
    sources.append(PACKAGE / "faults.py")
    digests = {path.relative_to(PACKAGE).as_posix(): sha256(path.read_bytes()) for path in sources}
    return sha256(canonical(sorted(digests.items())))
