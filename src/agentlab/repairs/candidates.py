"""Add candidates to a repair: other contents for its target, stored by hash with their origin."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from agentlab.agents.process.program import check_program
from agentlab.core.agents import Agent
from agentlab.core.canonical import sha256
from agentlab.core.errors import BadInput
from agentlab.core.files import MAX_TEXT_BYTES, decode_text
from agentlab.repairs.capture import check_text
from agentlab.repairs.history import append, load_repair, lock_repair, read_repairs
from agentlab.repairs.repair import Proposed, Repair
from agentlab.repairs.secrets import refuse_secrets
from agentlab.repairs.target import Target, read_content, saved_like
from agentlab.store.files import put_files
from agentlab.store.lab import Lab


@dataclass(frozen=True)
class OpenRepair:
    """A repair that can take candidates, and what they are to replace."""

    repair: Repair
    target: Target
    baseline: Agent
    before: bytes

    def check(self, content: bytes) -> None:
        """Raise with the reason why this content cannot be a candidate."""
        text = decode_text(content, "It", limit=MAX_TEXT_BYTES)
        refuse_secrets(text, "It", code=not self.target.is_prose)
        agent = self.target.applied(self.baseline, content)
        if agent.definition.runs_code:
            check_program(agent)

    def usable(self, content: bytes) -> bytes:
        """Return the content as it is if valid, or else in the target's encoding and newlines."""
        with suppress(BadInput):
            self.check(content)
            return content
        self.check(content := saved_like(self.before, content))
        return content


def open_repair(lab: Lab, name: str, move: str) -> OpenRepair:
    repair = load_repair(lab, name)
    repair.require_trusted()
    repair.state_after(move)
    target = Target.of(repair.captured)
    return OpenRepair(repair, target, target.baseline(), target.read())


def propose_files(lab: Lab, name: str, paths: Sequence[Path], rationale: str = "") -> Repair:
    """Add files as candidates: all of them, or none."""
    check_text(rationale, "The rationale")
    opened, offered = open_repair(lab, name, "proposed"), []
    models = _written_by_models(lab)
    for path in paths:
        content = read_content(path, str(path))
        try:
            content = opened.usable(content)
        except BadInput as error:
            message = f"{path} cannot be a candidate. {error.message}"
            raise BadInput(error.code, message, error.next_step) from None
        model = models.get(sha256(content)) or models.get(
            sha256(saved_like(opened.before, content))
        )
        entry = Proposed(
            sha256=sha256(content),
            replaces_sha256=sha256(opened.before),
            name=path.name,
            origin="model" if model else "person",
            model=model,
            rationale=rationale,
        )
        offered.append((entry, content))
    return add_candidates(lab, opened, offered)


def add_candidates(
    lab: Lab, opened: OpenRepair, offered: Sequence[tuple[Proposed, bytes | None]]
) -> Repair:
    """Store candidates. One that the repair already has keeps its first name and origin."""
    with lab.database.transaction() as connection:
        put_files(connection, [opened.before, *(c for _, c in offered if c is not None)])
        repair = lock_repair(connection, lab, opened.repair.id)
        for entry, _ in offered:
            if entry.sha256 not in repair.candidates:
                repair = append(connection, lab, repair, entry)
        return repair


def _written_by_models(lab: Lab) -> dict[str, str | None]:
    """Map each content that a model proposed, in any repair, to that model.

    Handing in a model's code as a file must not make it a person's.
    """
    with lab.database.reading() as connection:
        known = [
            each for repair in read_repairs(connection, lab) for each in repair.every(Proposed)
        ]
    return {entry.sha256: entry.model for entry in known if entry.origin == "model"}
