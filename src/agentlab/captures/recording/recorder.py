"""Record a capture: start a stack, break it, record what an outsider sees, and remove it."""

import secrets
import textwrap
import time
from collections.abc import Callable
from pathlib import Path
from threading import Event

from pydantic.alias_generators import to_camel

from agentlab.captures.manifest import CaptureSettings, CaptureStatus, Manifest, Outcome, Window
from agentlab.captures.recording.draft import Draft
from agentlab.captures.recording.phases import NOT_REACHED, OUTCOMES, Phases
from agentlab.captures.recording.progress import ProgressReporter, RecordingProgress
from agentlab.captures.recording.recovery import (
    marker_of,
    markers_left,
    place_marker,
    recording_lock,
)
from agentlab.core.errors import BadInput, HarnessFault, LabError
from agentlab.core.instants import now
from agentlab.core.models import Model
from agentlab.core.redaction import Redactor
from agentlab.core.settings import Settings
from agentlab.process.services import Cancelled
from agentlab.stacks import faults
from agentlab.stacks.choice import RuntimeName, actions_of, choose_runtime, make_runtime, stack_path
from agentlab.stacks.observe import MAX_BODY_BYTES
from agentlab.stacks.spec import Pace, Stack, load_stack


class Recorded(Model):
    """The result of a recording.

    `ok` means that every phase ran, all seven checks passed and nothing was left behind.
    """

    capture_id: str
    app: str
    status: CaptureStatus
    logs: int
    observations: int
    warnings: list[str]
    outcomes: dict[str, Outcome]
    ok: bool


def record(
    settings: Settings,
    *,
    quick: bool = False,
    fault: str | None = None,
    runtime: RuntimeName | None = None,
    stack_file: Path | None = None,
    progress: Callable[[str], None],
    follow: Callable[[RecordingProgress], None] = lambda _: None,
    cancel: Event,
) -> Recorded:
    """Record a capture. A failed check or a cancellation is a result, and a failed start raises."""
    stack = load_stack(stack_path(stack_file))
    spec = stack.spec
    fault_name, chosen = spec.fault(fault)
    runtime = choose_runtime(stack, runtime)
    faults.admit(fault_name, chosen, actions_of(runtime))
    pace = spec.quick_pace if quick else spec.pace
    generated_secrets = stack.make_secrets()
    evidence_services = {name for name, service in spec.services.items() if service.evidence}
    first = _first_manifest(stack, fault_name, pace)

    with recording_lock(settings):
        if left := markers_left(settings):
            raise BadInput(
                "recovery_needed",
                f"The recording of {left[0].capture_id} was killed before it could clean up.",
                "Run `agentlab capture recover` first.",
            )
        owned = marker_of(settings, first.capture_id).owned
        running = make_runtime(runtime, stack, generated_secrets, owned, settings, progress)
        progress(
            f"plan: start a new copy of {spec.name} on the {runtime} runtime, "
            f"{faults.describe(chosen)} ({fault_name}), then remove that copy"
        )
        marker = place_marker(settings, first.capture_id)
        redactor = Redactor(generated_secrets.values())
        draft = Draft.begin(marker.staging, marker.capture, first, redactor, evidence_services)
        reporter = ProgressReporter(first.capture_id, follow)
        phases = Phases(spec, chosen, pace, running, draft, progress, reporter, cancel)
        status: CaptureStatus = "failed"
        try:
            status = _run(phases)
        finally:
            reporter.enter("clean-up", f"removing this copy of {spec.name}")
            # If this fails the marker stays, and `recover` finishes the job.
            running.down()
            _finish(draft, status)
            marker.path.rmdir()
            reporter.leave()

    manifest = draft.manifest
    return Recorded(
        capture_id=manifest.capture_id,
        app=manifest.app,
        status=status,
        logs=draft.logs,
        observations=draft.observations,
        warnings=manifest.warnings,
        outcomes=manifest.outcomes,
        ok=status == "completed" and all(check.passed for check in manifest.outcomes.values()),
    )


def _run(phases: Phases) -> CaptureStatus:
    try:
        return "completed" if phases.run() else "failed"
    except Cancelled:
        phases.draft.note("cancelled", phase=phases.stage)
        phases.reporter.cut_short(phases.stage, "cancelled")
        return "cancelled"
    except LabError as error:
        cause = textwrap.shorten(phases.draft.redactor.text(error.message), 1000)
        message = f"Recording failed at {phases.stage}. {cause}"
        phases.draft.note("error", code=error.code, message=message)
        phases.reporter.cut_short(phases.stage, "cancelled" if phases.cancel.is_set() else "failed")
        if phases.cancel.is_set():
            # Ctrl+C also reaches the short commands that look for PostgreSQL, and fails them.
            return "cancelled"
        kind = BadInput if isinstance(error, BadInput) else HarnessFault
        raise kind(error.code, message, error.next_step) from None


def _first_manifest(stack: Stack, fault: str, pace: Pace) -> Manifest:
    how = {to_camel(name): value for name, value in pace.model_dump().items()}
    return Manifest(
        capture_id=f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{secrets.token_hex(3)}",
        app=stack.spec.name,
        status="recording",
        settings=CaptureSettings.model_validate(
            {"watch": stack.spec.watch, "fault": fault, **how, "maxBodyBytes": MAX_BODY_BYTES}
        ),
        window=Window(started_at=now(), ended_at=None),
        outcomes=dict.fromkeys(OUTCOMES, NOT_REACHED),
        cleanup={},
        environment={"sources": stack.source_hashes()},
        redactions={},
        artifacts={},
    )


def _finish(draft: Draft, status: CaptureStatus) -> None:
    outcomes, window = draft.manifest.outcomes, draft.manifest.window
    cleanup = {"restored": outcomes["serviceRestored"].passed, "stackRemoved": True}
    draft.note("cleanup", **cleanup)
    draft.update(
        status=status,
        window=Window(started_at=window.started_at, ended_at=window.ended_at or now()),
        cleanup=cleanup,
        artifacts=draft.artifacts(),
        warnings=[
            f"{name} failed. {check.detail}"
            for name, check in outcomes.items()
            if check.passed is False
        ],
    )
