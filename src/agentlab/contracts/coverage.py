"""Facts that a world's evidence holds, and whether a run retrieved what establishes them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from agentlab.contracts.models import Json, Model

CoverageResult = Literal["covered", "missed", "not_assessed"]


class Found(Model):
    """How many records in the whole evidence are of one sort, and the first few of them."""

    count: int
    first_ids: list[str]


@dataclass(frozen=True)
class Requirement:
    """Met by receiving any one record that it accepts."""

    label: str
    accepts: Callable[[Json], bool]
    found: Found


@dataclass(frozen=True)
class Fact:
    id: str
    title: str
    requirements: tuple[Requirement, ...]


class RequirementCoverage(Model):
    label: str
    received_ids: list[str]
    in_recording: Found


class FactCoverage(Model):
    id: str
    title: str
    status: CoverageResult
    reason: str
    requirements: list[RequirementCoverage]


class Coverage(Model):
    result: CoverageResult
    reason: str
    facts: list[FactCoverage]
