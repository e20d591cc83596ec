"""One request for candidates. What it cost is recorded however it ends."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from agentlab.agents.model.providers import resolve
from agentlab.contracts.agents import Agent, AgentDefinition
from agentlab.contracts.canonical import sha256
from agentlab.contracts.errors import BadInput, LabError
from agentlab.contracts.files import as_bytes, read_text
from agentlab.contracts.phrases import counted
from agentlab.contracts.settings import environment
from agentlab.repairs.candidates import Bench, add_candidates, open_bench
from agentlab.repairs.capture import MAX_TEXT
from agentlab.repairs.entries import Consulted, Proposed
from agentlab.repairs.history import record
from agentlab.repairs.material import material_for
from agentlab.repairs.proposer.packet import packet_for
from agentlab.repairs.proposer.reading import Idea, read_ideas
from agentlab.repairs.repair import Repair
from agentlab.repairs.secrets import secret_in
from agentlab.repairs.target import saved_like
from agentlab.runs.lab import Lab
from agentlab.runs.sitting import Sitting

MAX_CANDIDATES = 3
MAX_OUTPUT_TOKENS = 16_000
SECONDS = 600

_GROWTH_BYTES = 4_096


def propose_by_model(
    lab: Lab, name: str, proposer: Agent, suite: str | None, say: Callable[[str], None]
) -> Repair:
    model, bench = _model_of(proposer), open_bench(lab, name, "proposed")
    material = material_for(lab, bench.repair, suite, failed_by=bench.baseline.ref.sha256)
    packet, split = packet_for(lab, bench, material), f"{material.suite}/development"
    if not packet.run_ids:
        say(
            f"This version has no failed run on {split} to show. To make some: "
            f"`agentlab run --suite {split} --repeats 1 --agent AGENT`."
        )
    say(f"Asking {model.model}, with {counted(len(packet.run_ids), 'failed development run')}")
    instructions = read_text(Path(__file__).with_name("instructions.md"))
    sitting = Sitting("repair model")
    problem: str | None = "It was cut off."
    try:
        reply = asyncio.run(sitting.ask(model, instructions, packet.text, seconds=SECONDS))
        ideas, problem = read_ideas(reply), None
    except LabError as error:
        problem = error.message
        raise
    finally:
        consulted = Consulted(
            model=model.model or "",
            run_ids=packet.run_ids,
            input_sha256=sha256(packet.text.encode()),
            usage=sitting.usage,
            error=problem,
        )
        number = len(record(lab, bench.repair.id, consulted).every(Consulted))
    if len(ideas) > MAX_CANDIDATES:
        say(f"It gave {len(ideas)} candidates, and only the first {MAX_CANDIDATES} are taken")
    offered = [
        _screened(bench, idea, f"model-{number}{letter}", model.model)
        for idea, letter in zip(ideas[:MAX_CANDIDATES], "abc", strict=False)
    ]
    return add_candidates(lab, bench, offered)


def _model_of(agent: Agent) -> AgentDefinition:
    """Its model, address, key and price. Its instructions and settings are left behind."""
    source = agent.definition
    if source.model is None:
        raise BadInput("invalid_model", f"{source.name} has no model to ask for candidates.")
    kept = {key: value for key, value in source.settings.items() if key == "max_tokens_field"}
    settings = {**kept, "max_tokens": MAX_OUTPUT_TOKENS, "timeout": SECONDS}
    model = source.model_copy(update={"settings": settings})
    resolve(model, environment())
    return model


def _screened(
    bench: Bench, idea: Idea, name: str, model: str | None
) -> tuple[Proposed, bytes | None]:
    """An unfit candidate stays on record as rejected. One with a secret keeps only its hash."""
    content, rationale = saved_like(bench.before, as_bytes(idea.content)), idea.rationale.strip()
    if kind := secret_in(idea.content, code=not bench.target.is_prose) or secret_in(rationale):
        rationale = ""
    elif len(rationale) > MAX_TEXT:
        rationale = f"{rationale[:MAX_TEXT]} [{len(rationale) - MAX_TEXT:,} characters left out]"
    unkept = kind and f"It holds what looks like {kind}, so it was not kept."
    entry = Proposed(
        sha256=sha256(content),
        replaces_sha256=sha256(bench.before),
        name=name,
        origin="model",
        model=model,
        rationale=rationale,
        refused=unkept or _flaw(bench, content, rationale),
    )
    return entry, None if unkept else content


def _flaw(bench: Bench, content: bytes, rationale: str) -> str | None:
    if len(content) > (limit := 2 * len(bench.before) + _GROWTH_BYTES):
        return f"It takes {len(content):,} bytes, and a candidate may take {limit:,}."
    try:
        bench.check(content)
    except BadInput as error:
        return error.message
    return None if rationale else "It came with no rationale."
