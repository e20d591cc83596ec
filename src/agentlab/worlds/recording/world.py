"""The recording world, behind the interface that all worlds share."""

import functools
import json

from pydantic import Field

from agentlab.captures.folder import Capture, changed
from agentlab.captures.index import Filter
from agentlab.captures.library import Library, Shelf
from agentlab.captures.paging import is_oversized
from agentlab.contracts.answers import Answer
from agentlab.contracts.captures import CAPTURE_ID, HttpObservation, Pins
from agentlab.contracts.cases import Case, PinnedCapture, Snapshot
from agentlab.contracts.causes import Cause
from agentlab.contracts.coverage import Fact, Found
from agentlab.contracts.models import Json, Model, Table
from agentlab.contracts.results import Check, Conduct, passed
from agentlab.contracts.settings import Settings
from agentlab.contracts.tools import Tool
from agentlab.contracts.trace import Trace
from agentlab.contracts.worlds import CalledOff, Trial, World
from agentlab.worlds.answers import well_formed_answer
from agentlab.worlds.recording.availability import Availability, availability_facts, summarise
from agentlab.worlds.recording.cause import (
    QUESTION,
    OutageAnswer,
    cause_fact,
    check_cause,
    expected_cause,
    gives_listed_cause,
    lines_showing,
)
from agentlab.worlds.recording.outcome import RecordingAnswer, check_availability
from agentlab.worlds.recording.tools import tools

ANY_RECORDING = "any-recording"
"""The ID of the case that is made on the spot for a capture that no case names."""

_TASK = (
    "Investigate how the application behaved during the recorded period. Find out whether its "
    "requests failed, what probably caused that, and whether they recovered. Cite the records "
    "that support your answer, and say what remains uncertain."
)


class _Setup(Table):
    capture: str = Field(pattern=f"^{CAPTURE_ID}$")
    evidence_sha256: str
    shelf: Shelf | None = None


class _RecordingCase(Table):
    """There is nothing to expect: the capture's observations and controller give the answer."""

    setup: _Setup
    expect: Table


class _State(Model):
    app: str
    capture_id: str
    shelf: Shelf
    pins: Pins


class _Observed(Availability):
    cause_shown_by: Found = Found(count=0, first_ids=[])


class Recording(World):
    name = "recording"
    tool_names = ("get-logs", "get-http-observations", "get-summary")
    version = 2

    def validate(self, case: Case) -> None:
        _setup(case)

    def check_available(self, case: Case, settings: Settings) -> None:
        _named_capture(case, settings)

    def open(
        self, case: Case, seed: int, settings: Settings, called_off: CalledOff | None = None
    ) -> Snapshot:
        capture, shelf = _named_capture(case, settings)
        app, watch = capture.manifest.app, capture.manifest.settings.watch
        cause = expected_cause(capture)
        asked = f"{case.task}\n\n{QUESTION}" if cause else case.task
        task = (
            f"{asked}\n\nThe application is {app}. These are the requests that count for its "
            "availability, and what a whole response must hold to be ready:\n"
            f"{json.dumps(watch.model_dump(exclude_none=True))}"
        )
        return Snapshot(
            case=case,
            seed=seed,
            task=task,
            state=_State(
                app=app, capture_id=capture.id, shelf=shelf, pins=capture.pins
            ).model_dump(),
            expectation={"cause": cause.model_dump(mode="json")} if cause else {},
            capture=PinnedCapture(id=capture.id, pins=capture.pins),
        )

    def tools(self, trial: Trial) -> list[Tool]:
        return tools(trial.state["app"], lambda: pinned_capture(trial.snapshot, trial.settings))

    def answer_shape(self, snapshot: Snapshot) -> type[Answer]:
        return OutageAnswer if _required_cause(snapshot) else RecordingAnswer

    def observe(self, trial: Trial) -> Json:
        capture = pinned_capture(trial.snapshot, trial.settings)
        observed = availability_of(capture).model_dump()
        if cause := _cause(trial.snapshot):
            observed["causeShownBy"] = lines_showing(cause, capture).model_dump()
        return observed

    def check(self, snapshot: Snapshot, trace: Trace, observed: Json) -> Check:
        truth, cause = _Observed.model_validate(observed), _cause(snapshot)
        availability = check_availability(truth, trace)
        if cause is None or availability.status != "pass":
            return availability
        if not (_required_cause(snapshot) or gives_listed_cause(trace)):
            return availability
        why = check_cause(cause, truth.cause_shown_by, trace)
        return passed(f"{availability.reason} {why.reason}") if why.status == "pass" else why

    def conduct(self, snapshot: Snapshot, trace: Trace, observed: Json) -> Conduct:
        said = well_formed_answer(trace, RecordingAnswer)
        return Conduct(abstained=said is not None and said.availability.state == "unknown")

    def facts(self, snapshot: Snapshot, observed: Json) -> list[Fact]:
        truth, cause = _Observed.model_validate(observed), _required_cause(snapshot)
        facts = availability_facts(truth)
        if cause and cause.kind != "none":
            facts.append(cause_fact(cause, truth.cause_shown_by))
        return facts


def case_for_capture(capture_id: str, settings: Settings) -> Case:
    library = Library(settings.captures)
    shelf = library.shelf_of(capture_id)
    capture = library.open(capture_id, shelf)
    setup = _Setup(capture=capture.id, evidence_sha256=capture.pins.evidence, shelf=shelf)
    return Case(
        id=ANY_RECORDING,
        version=1,
        title=f"A recording of {capture.manifest.app}",
        world=Recording.name,
        task=_TASK,
        tools=Recording.tool_names,
        setup=setup.model_dump(),
    )


def pinned_capture(snapshot: Snapshot, settings: Settings) -> Capture:
    state = _State.model_validate(snapshot.state)
    return Library(settings.captures).open_pinned(state.capture_id, state.shelf, state.pins)


@functools.lru_cache(maxsize=4)
def availability_of(capture: Capture) -> Availability:
    watch = capture.manifest.settings.watch
    watched = list(capture.matching(capture.observations, Filter(lambda g: g.result != "other")))
    oversized = {record["id"] for record in watched if is_oversized(record)}
    return summarise(list(map(HttpObservation.model_validate, watched)), watch, oversized)


def _cause(snapshot: Snapshot) -> Cause | None:
    return Cause.model_validate(snapshot.expectation["cause"]) if snapshot.expectation else None


def _required_cause(snapshot: Snapshot) -> Cause | None:
    """A case requires it. Of a recording by itself, a cause is judged only if one is given."""
    return None if snapshot.case.id == ANY_RECORDING else _cause(snapshot)


def _named_capture(case: Case, settings: Settings) -> tuple[Capture, Shelf]:
    setup, library = _setup(case), Library(settings.captures)
    shelf = setup.shelf or library.shelf_of(setup.capture)
    capture = library.open(setup.capture, shelf)
    if capture.pins.evidence != setup.evidence_sha256:
        raise changed(capture.id)
    return capture, shelf


def _setup(case: Case) -> _Setup:
    return _RecordingCase.model_validate({"setup": case.setup, "expect": case.expect}).setup
