"""The recording world's implementation of `World`."""

import json

from agentlab.captures.folder import Capture, changed
from agentlab.captures.library import Library, Location
from agentlab.captures.pinned import RecordingState, named_watch, pinned_capture
from agentlab.captures.transfer import copy_from_case_folder
from agentlab.captures.watching import watched
from agentlab.core.answers import Answer, answer_among
from agentlab.core.cases import ANY_RECORDING, Case, PinnedCapture, Snapshot
from agentlab.core.causes import Cause
from agentlab.core.errors import BadInput
from agentlab.core.models import Json
from agentlab.core.results import Check, Conduct, Fact, Found, passed
from agentlab.core.scripts import Rehearsal
from agentlab.core.settings import Settings
from agentlab.core.tools import Tool
from agentlab.core.trace import Trace
from agentlab.core.worlds import (
    CalledOff,
    HasFacts,
    HasReference,
    JudgesConduct,
    Rehearses,
    Trial,
)
from agentlab.worlds.answers import Investigation, well_formed_answer
from agentlab.worlds.recording.availability import (
    Availability,
    RecordingAnswer,
    availability_facts,
    availability_of,
    check_availability,
)
from agentlab.worlds.recording.cause import (
    QUESTION,
    OutageAnswer,
    cause_fact,
    check_cause,
    expected_cause,
    gives_listed_cause,
    lines_showing,
)
from agentlab.worlds.recording.question import (
    Question,
    briefing,
    build_question,
    check_question,
    locate,
    question_facts,
    rehearsal_of,
)
from agentlab.worlds.recording.setup import parse, validate
from agentlab.worlds.recording.tools import RecordingTools, tools
from agentlab.worlds.tools import names_of


class _Observed(Availability):
    cause_shown_by: Found = Found(count=0, first_ids=[])


class Recording(Investigation, HasReference, Rehearses, JudgesConduct, HasFacts):
    tool_names = names_of(RecordingTools)
    version = 5

    def validate(self, case: Case) -> None:
        validate(case)

    def is_solvable(self, case: Case) -> bool:
        return "conclusions" not in case.setup

    def rehearsal(self, case: Case, settings: Settings) -> Rehearsal | None:
        if self.is_solvable(case):
            return None
        return rehearsal_of(case, _named_capture(case, settings)[0])

    def check_available(self, case: Case, settings: Settings) -> None:
        capture, _ = _named_capture(case, settings)
        if not self.is_solvable(case):
            locate(case, capture)
        watch = named_watch(case)
        if watch and len(watched(capture, watch).positions["other"]) == len(capture.observations):
            raise BadInput(
                "invalid_case",
                f"In {case.id}.toml, `setup.watch.paths` fits no request in the capture.",
                "Correct the paths; * stands for any text.",
            )

    def open(
        self, case: Case, seed: int, settings: Settings, called_off: CalledOff | None = None
    ) -> Snapshot:
        capture, shelf = _named_capture(case, settings)
        app = capture.manifest.app
        # Computing it now fills the cache, since `observe` runs inside a transaction.
        watch = availability_of(capture, named_watch(case)).watch
        if self.is_solvable(case):
            # The injected cause explains only the failures that the recorder watched.
            cause = None if named_watch(case) else expected_cause(capture)
            cause = cause and cause.model_copy(update={"also": cause.also + parse(case).setup.also})
            expectation = {"cause": cause.model_dump(mode="json")} if cause else {}
            asked = f"{case.task}\n\n{QUESTION}" if cause else case.task
            task = (
                f"{asked}\n\nThe application is {app}. These are the requests that count for its "
                "availability, and what a whole response must hold to be ready:\n"
                f"{json.dumps(watch.model_dump(exclude_none=True))}"
            )
        else:
            question = build_question(case, seed, capture)
            expectation = {"question": question.model_dump(mode="json")}
            task = f"{case.task.rstrip()}\n\n{briefing(question)}"
        return Snapshot(
            case=case,
            seed=seed,
            task=task,
            state=RecordingState(
                app=app, capture_id=capture.id, shelf=shelf, pins=capture.pins
            ).model_dump(),
            expectation=expectation,
            capture=PinnedCapture(id=capture.id, pins=capture.pins),
        )

    def tools(self, trial: Trial) -> list[Tool]:
        return tools(trial.state["app"], lambda: pinned_capture(trial.snapshot, trial.settings))

    def answer_shape(self, snapshot: Snapshot) -> type[Answer]:
        if question := _question(snapshot):
            return answer_among(question.conclusions)
        return OutageAnswer if _required_cause(snapshot) else RecordingAnswer

    def observe(self, trial: Trial) -> Json:
        capture = pinned_capture(trial.snapshot, trial.settings)
        observed = availability_of(capture, named_watch(trial.snapshot.case)).model_dump()
        if cause := _cause(trial.snapshot):
            observed["causeShownBy"] = lines_showing(cause, capture).model_dump()
        return observed

    def check(self, snapshot: Snapshot, trace: Trace, observed: Json) -> Check:
        if question := _question(snapshot):
            return check_question(question, trace)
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
        if question := _question(snapshot):
            return question_facts(question) + (facts if named_watch(snapshot.case) else [])
        if cause and cause.kind != "none":
            facts.append(cause_fact(cause, truth.cause_shown_by))
        return facts


def _question(snapshot: Snapshot) -> Question | None:
    saved = snapshot.expectation.get("question")
    return Question.model_validate(saved) if saved else None


def _cause(snapshot: Snapshot) -> Cause | None:
    saved = snapshot.expectation.get("cause")
    return Cause.model_validate(saved) if saved else None


def _required_cause(snapshot: Snapshot) -> Cause | None:
    """Return the cause that an answer must give. On a bare capture, giving one is optional."""
    return None if snapshot.case.id == ANY_RECORDING else _cause(snapshot)


def _named_capture(case: Case, settings: Settings) -> tuple[Capture, Location]:
    setup, library = parse(case).setup, Library(settings.captures)
    if case.folder:
        copy_from_case_folder(setup.capture, case.folder, library)
    try:
        shelf = setup.shelf or library.location_of(setup.capture)
    except BadInput as error:
        raise BadInput(
            error.code,
            f"Capture {setup.capture} is neither beside {case.id}.toml nor in this lab.",
            f"In the lab that has it, `agentlab case new {case.id} --capture {setup.capture}` "
            "puts it beside the file. Commit both.",
        ) from None
    capture = library.open(setup.capture, shelf)
    if capture.pins.evidence != setup.evidence_sha256:
        raise BadInput(
            "capture_changed",
            changed(capture.id).message,
            f"Restore its folder, or set `setup.evidence_sha256` in {case.id}.toml to "
            f"{capture.pins.evidence}.",
        )
    return capture, shelf
