"""Ask a model for candidates, showing it only development failures, and record the cost."""

import asyncio
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, ConfigDict, Field, TypeAdapter, ValidationError
from sqlalchemy import select

from agentlab.core.agents import Agent, AgentDefinition
from agentlab.core.canonical import parse_json, sha256
from agentlab.core.cases import Case, Snapshot
from agentlab.core.errors import BadInput, HarnessFault, LabError
from agentlab.core.events import Faulted, Intervention, ModelReplied, Receipt
from agentlab.core.files import MAX_TEXT_BYTES, as_bytes, decode_text, read_text
from agentlab.core.models import Json, Model, explain
from agentlab.core.phrases import counted
from agentlab.core.settings import environment
from agentlab.core.worlds import Trial
from agentlab.gateway.trial_tools import tools_for
from agentlab.llm.model_call import ModelCall
from agentlab.llm.providers import resolve
from agentlab.repairs.candidates import OpenRepair, add_candidates, open_repair
from agentlab.repairs.capture import MAX_TEXT
from agentlab.repairs.history import record
from agentlab.repairs.material import Material, material_for
from agentlab.repairs.repair import Consulted, Proposed, Repair
from agentlab.repairs.secrets import refuse_secrets, secret_in
from agentlab.repairs.target import saved_like
from agentlab.store.lab import Lab
from agentlab.store.runs import NEWEST_FIRST
from agentlab.store.saved_run import SavedRun, read_run
from agentlab.store.tables import runs
from agentlab.worlds.registry import open_case, world_of

MAX_TARGET_BYTES = 32 * 1024
MAX_RUNS = 8
MAX_BYTES = 200 * 1024
_MAX_READ = 200


@dataclass(frozen=True)
class Packet:
    text: str
    run_ids: list[str]


def packet_for(lab: Lab, opened: OpenRepair, material: Material) -> Packet:
    """Build what the model is shown: the target, the tools and some failed runs.

    The repair's own text is left out, since it may have been written from any run.
    """
    material.require("development")
    target = opened.target
    if len(opened.before) > MAX_TARGET_BYTES:
        raise BadInput(
            "too_large",
            f"{target.shown} is over the {MAX_TARGET_BYTES >> 10} KiB that a model may rewrite.",
            "Split it, or propose a candidate with --file.",
        )
    content = decode_text(opened.before, target.shown, limit=MAX_TEXT_BYTES)
    refuse_secrets(content, f"The target {target.shown}", code=not target.is_prose)
    shown: dict[str, Json] = {}
    snapshots, room = [], MAX_BYTES
    for run in _failures(lab, opened, material):
        summary = _run_summary(run)
        text = json.dumps(summary, ensure_ascii=False)
        # A run goes whole or not at all.
        if len(shown) < MAX_RUNS and len(text) <= room and not secret_in(text, code=True):
            shown[run.header.id], room = summary, room - len(text)
            snapshots.append(run.require_sealed("shown")[0])
    data = {
        "target": {"name": target.shown, "role": target.role(opened.baseline), "content": content},
        "tools": _tools(lab, snapshots or _first_opened(lab, material.split("development"))),
        "failures": list(shown.values()),
    }
    text = json.dumps(data, ensure_ascii=False, separators=(",", ":"))
    return Packet(text.encode(errors="backslashreplace").decode(), list(shown))


def _failures(lab: Lab, opened: OpenRepair, material: Material) -> Iterator[SavedRun]:
    """Yield one failed run for each template: the repair's own first, then this version's.

    A case must be for development now, and have been so when it was run. A run of a row that
    has since been edited is left out.
    """
    development = {case.id: case for case in material.cases if _for_development(case, material)}
    failed = select(runs.c.id).where(runs.c.verdict == "fail", runs.c.case_id.in_([*development]))
    named = runs.c.id.in_(opened.repair.run_ids)
    query = failed.where(named | (runs.c.agent_sha256 == opened.baseline.ref.sha256))
    seen = set()
    with lab.database.reading() as connection:
        found = connection.scalars(query.order_by(named.desc(), *NEWEST_FIRST).limit(_MAX_READ))
        for run in [read_run(connection, lab, run_id) for run_id in found.all()]:
            case = run.snapshot.case if run.snapshot else None
            if run.integrity.status != "verified" or case is None or case.template in seen:
                continue
            if _for_development(case, material) and case.row == development[case.id].row:
                seen.add(case.template)
                yield run


def _for_development(case: Case, material: Material) -> bool:
    """Say whether a case is in the development split, and no suite keeps it blind."""
    blind = any(name.endswith(("/validation", "/holdout")) for name in case.suites)
    return f"{material.suite}/development" in case.suites and not blind


def _run_summary(run: SavedRun) -> Json:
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
    offers = (tools_for(Trial("", each, each.state, lab.settings)) for each in snapshots)
    by_name = {tool.name: tool.model_dump() for offer in offers for tool in offer.briefing.tools}
    return list(by_name.values())


_CONTENT = ("content", "newContent", "new_content", "code", "source", "text")
_RATIONALE = ("rationale", "reason", "explanation")
_OPENING = re.compile(r'\{\s*"|\[\s*\{')
_FENCED = re.compile(r"^(`{3,})[\w+-]*[ \t]*\r?\n(.*?)^\1[ \t]*\r?$", re.MULTILINE | re.DOTALL)
_THINKING = re.compile(r"\A\s*<think>.*?</think>", re.DOTALL)


class Suggestion(Model):
    model_config = ConfigDict(extra="ignore")

    rationale: str = Field(default="", validation_alias=AliasChoices(*_RATIONALE))
    content: str = Field(default="", validation_alias=AliasChoices(*_CONTENT))


def read_suggestions(reply: ModelReplied) -> list[Suggestion]:
    """Parse the candidates in a reply. Leniency is safe, since each is screened and validated."""
    text = _THINKING.sub("", reply.text)
    in_calls = [found for call in reply.tool_calls for found in _lists(call.arguments)]
    try:
        if found := in_calls or list(_lists(text)):
            return TypeAdapter(list[Suggestion]).validate_python(
                [e for each in found for e in each]
            )
        if reply.finish_reason == "length":
            reason = "it was cut off"
        elif files := list(_fenced_files(text)):
            return files
        else:
            reason = "it holds no candidates as JSON, and no file in a code fence"
    except ValidationError as error:
        reason = explain(error)
    raise HarnessFault(
        "invalid_proposal",
        f"The repair model's reply cannot be used: {reason}.",
        "Ask again, or ask a stronger model.",
    )


def _lists(text: str) -> Iterator[list[Any]]:
    """Yield the candidates of each JSON document in a text, whatever is written around them."""
    if text.strip() == "[]":
        yield []
    position = 0
    while opening := _OPENING.search(text, position):
        try:
            _, position = json.JSONDecoder().raw_decode(text, opening.start())
            document = parse_json(text[opening.start() : position])
        except json.JSONDecodeError as error:
            # What lies before the fault is part of a broken document, and no candidate itself.
            position = max(error.pos, opening.end())
        except (ValueError, RecursionError):
            return
        else:
            if (listed := _candidates(document)) is not None:
                yield listed


def _candidates(document: Any) -> list[Any] | None:
    if isinstance(document, dict) and "candidates" in document:
        listed = document["candidates"]
        if isinstance(listed, str):
            with suppress(ValueError):
                listed = parse_json(listed)
        return listed if isinstance(listed, list) else [listed]
    listed = document if isinstance(document, list) else [document]
    # A file in a code fence may hold JSON of its own, but hardly one with a rationale.
    meant = all(isinstance(each, dict) and each.keys() & _CONTENT for each in listed)
    return listed if meant and any("rationale" in each for each in listed) else None


def _fenced_files(text: str) -> Iterator[Suggestion]:
    """Yield each fenced file. Its rationale is the prose before it, or else the last prose."""
    parts = _FENCED.split(text)
    for prose, content in zip(parts[::3], parts[2::3], strict=False):
        if not re.search(r'"(candidates|rationale)"\s*:', content):  # That is broken JSON.
            yield Suggestion(rationale=prose.strip() or parts[-1].strip(), content=content)


MAX_CANDIDATES = 3
MAX_OUTPUT_TOKENS = 16_000
SECONDS = 600

_GROWTH_BYTES = 4_096


def propose_by_model(
    lab: Lab, name: str, proposer: Agent, suite: str | None, say: Callable[[str], None]
) -> Repair:
    model, opened = _model_of(proposer), open_repair(lab, name, "proposed")
    material = material_for(lab, opened.repair, suite, failed_by=opened.baseline.ref.sha256)
    packet, split = packet_for(lab, opened, material), f"{material.suite}/development"
    if not packet.run_ids:
        say(
            f"This version has no failed run on {split} to show. To make some: "
            f"`agentlab run --suite {split} --repeats 1 --agent AGENT`."
        )
    say(f"Asking {model.model}, with {counted(len(packet.run_ids), 'failed development run')}")
    instructions = read_text(Path(__file__).with_suffix(".md"))
    call = ModelCall("repair model")
    problem: str | None = "It was cut off."
    try:
        reply = asyncio.run(call.ask(model, instructions, packet.text, seconds=SECONDS))
        suggestions, problem = read_suggestions(reply), None
    except LabError as error:
        problem = error.message
        raise
    finally:
        consulted = Consulted(
            model=model.model or "",
            run_ids=packet.run_ids,
            input_sha256=sha256(packet.text.encode()),
            usage=call.usage,
            error=problem,
        )
        number = len(record(lab, opened.repair.id, consulted).every(Consulted))
    if len(suggestions) > MAX_CANDIDATES:
        say(f"It gave {len(suggestions)} candidates, and only the first {MAX_CANDIDATES} are taken")
    offered = [
        _screened(opened, suggestion, f"model-{number}{letter}", model.model)
        for suggestion, letter in zip(suggestions[:MAX_CANDIDATES], "abc", strict=False)
    ]
    return add_candidates(lab, opened, offered)


def _model_of(agent: Agent) -> AgentDefinition:
    """Take an agent's model, address, key and price, without its instructions and settings."""
    source = agent.definition
    if source.model is None:
        raise BadInput("invalid_model", f"{source.name} has no model to ask for candidates.")
    kept = {key: value for key, value in source.settings.items() if key == "max_tokens_field"}
    settings = {**kept, "max_tokens": MAX_OUTPUT_TOKENS, "timeout": SECONDS}
    model = source.model_copy(update={"settings": settings})
    resolve(model, environment())
    return model


def _screened(
    opened: OpenRepair, suggestion: Suggestion, name: str, model: str | None
) -> tuple[Proposed, bytes | None]:
    """Screen a candidate. An unfit one is recorded as rejected; a secret leaves only its hash."""
    content, rationale = (
        saved_like(opened.before, as_bytes(suggestion.content)),
        suggestion.rationale.strip(),
    )
    if kind := secret_in(suggestion.content, code=not opened.target.is_prose) or secret_in(
        rationale
    ):
        rationale = ""
    elif len(rationale) > MAX_TEXT:
        rationale = f"{rationale[:MAX_TEXT]} [{len(rationale) - MAX_TEXT:,} characters left out]"
    unkept = kind and f"It holds what looks like {kind}, so it was not kept."
    entry = Proposed(
        sha256=sha256(content),
        replaces_sha256=sha256(opened.before),
        name=name,
        origin="model",
        model=model,
        rationale=rationale,
        refused=unkept or _flaw(opened, content, rationale),
    )
    return entry, None if unkept else content


def _flaw(opened: OpenRepair, content: bytes, rationale: str) -> str | None:
    if len(content) > (limit := 2 * len(opened.before) + _GROWTH_BYTES):
        return f"It takes {len(content):,} bytes, and a candidate may take {limit:,}."
    try:
        opened.check(content)
    except BadInput as error:
        return error.message
    return None if rationale else "It came with no rationale."
