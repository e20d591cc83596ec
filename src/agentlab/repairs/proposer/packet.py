"""All that a repair model is shown: the target, the tools, and failures on development cases."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy import select

from agentlab.contracts.cases import Case, Snapshot
from agentlab.contracts.errors import BadInput
from agentlab.contracts.events import Faulted, Intervention, Receipt
from agentlab.contracts.files import MAX_TEXT_BYTES, decode_text
from agentlab.contracts.models import Json
from agentlab.contracts.worlds import Trial
from agentlab.gateway.offer import offer_for
from agentlab.repairs.candidates import Bench
from agentlab.repairs.material import Material
from agentlab.repairs.secrets import refuse_secrets, secret_in
from agentlab.runs.lab import Lab
from agentlab.runs.saved import SavedRun, read_run
from agentlab.store.runs import NEWEST_FIRST
from agentlab.store.tables import runs
from agentlab.worlds.registry import open_case, world_of

MAX_TARGET_BYTES = 32 * 1024
MAX_RUNS = 8
MAX_BYTES = 200 * 1024
_MOST_READ = 200


@dataclass(frozen=True)
class Packet:
    text: str
    run_ids: list[str]


def packet_for(lab: Lab, bench: Bench, material: Material) -> Packet:
    """The repair's own text is left out, since it may have been written from any run."""
    material.require("development")
    target = bench.target
    if len(bench.before) > MAX_TARGET_BYTES:
        raise BadInput(
            "too_large",
            f"{target.shown} is over the {MAX_TARGET_BYTES >> 10} KiB that a model may rewrite.",
            "Split it, or propose a candidate with --file.",
        )
    content = decode_text(bench.before, target.shown, limit=MAX_TEXT_BYTES)
    refuse_secrets(content, f"The target {target.shown}", code=not target.is_prose)
    shown: dict[str, Json] = {}
    snapshots, room = [], MAX_BYTES
    for run in _failures(lab, bench, material):
        story = _story(run)
        text = json.dumps(story, ensure_ascii=False)
        # A run goes whole or not at all.
        if len(shown) < MAX_RUNS and len(text) <= room and not secret_in(text, code=True):
            shown[run.header.id], room = story, room - len(text)
            snapshots.append(run.require_sealed("shown")[0])
    data = {
        "target": {"name": target.shown, "role": target.role(bench.baseline), "content": content},
        "tools": _tools(lab, snapshots or _first_opened(lab, material.split("development"))),
        "failures": list(shown.values()),
    }
    text = json.dumps(data, ensure_ascii=False, separators=(",", ":"))
    return Packet(text.encode(errors="backslashreplace").decode(), list(shown))


def _failures(lab: Lab, bench: Bench, material: Material) -> Iterator[SavedRun]:
    """Those that the repair names come first, and then this version's, one for each template.

    A case must be for development now, and have been so when it was run.
    """
    development = [case.id for case in material.cases if _for_development(case, material)]
    failed = select(runs.c.id).where(runs.c.verdict == "fail", runs.c.case_id.in_(development))
    named = runs.c.id.in_(bench.repair.run_ids)
    query = failed.where(named | (runs.c.agent_sha256 == bench.baseline.ref.sha256))
    seen = set()
    with lab.database.reading() as connection:
        found = connection.scalars(query.order_by(named.desc(), *NEWEST_FIRST).limit(_MOST_READ))
        for run in [read_run(connection, lab, run_id) for run_id in found.all()]:
            case = run.snapshot.case if run.snapshot else None
            if run.integrity.status != "verified" or case is None or case.template in seen:
                continue
            if _for_development(case, material):
                seen.add(case.template)
                yield run


def _for_development(case: Case, material: Material) -> bool:
    """Nor kept blind by another suite, since the repair may yet be validated on that one."""
    blind = any(name.endswith(("/validation", "/holdout")) for name in case.suites)
    return f"{material.suite}/development" in case.suites and not blind


def _story(run: SavedRun) -> Json:
    snapshot, result = run.require_sealed("shown")
    steps: list[Json] = []
    for event in run.trace.events:
        if isinstance(event, Receipt):
            steps.append(event.model_dump(include={"tool", "input", "status", "body"}))
        elif isinstance(event, Faulted | Intervention):
            steps.append({"unseenByTheAgent": event.summary})
    observed = run.trace.observed or {}
    return {
        "task": snapshot.task,
        "steps": steps,
        "stateChanges": {
            name: {"before": snapshot.state.get(name), "after": value}
            for name, value in observed.items()
            if name in snapshot.state and value != snapshot.state[name]
        },
        "answer": result.answer,
        "reason": result.judgement.reason,
        "violations": result.judgement.conduct.violations,
    }


def _first_opened(lab: Lab, cases: list[Case]) -> list[Snapshot]:
    snapshots = [open_case(case, 0, lab.settings) for case in cases[:1]]
    for snapshot in snapshots:
        world_of(snapshot.case).close(snapshot)
    return snapshots


def _tools(lab: Lab, snapshots: list[Snapshot]) -> list[Json]:
    offers = (offer_for(Trial("", each, each.state, lab.settings)) for each in snapshots)
    by_name = {tool.name: tool.model_dump() for offer in offers for tool in offer.briefing.tools}
    return list(by_name.values())
