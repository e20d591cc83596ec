"""The one file that a repair may change, and the agent that another content of it would make."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import webencodings

from agentlab.catalogue.agents import INVESTIGATOR, find_agent
from agentlab.core.agents import Agent, AgentDefinition
from agentlab.core.errors import BadInput
from agentlab.core.files import (
    MAX_TEXT_BYTES,
    as_bytes,
    as_text,
    decode_text,
    parse_toml,
    read_toml,
)
from agentlab.core.phrases import listed
from agentlab.llm.tuning import read_tuning
from agentlab.process.file_trees import DISK, STUB
from agentlab.process.sources import file_in, parse_python
from agentlab.repairs.repair import Captured
from agentlab.runner.tamper_guard import check_outside

Role = Literal["settings", "instructions", "code"]

_PROSE = (".md", ".txt", ".rst")


@dataclass(frozen=True)
class Target:
    agent_file: Path
    name: str
    folder: str | None = None
    """The agent's `folder`, from which `name` starts."""

    @classmethod
    def of(cls, captured: Captured) -> Self:
        return cls(Path(captured.agent_file), captured.target, captured.folder)

    @classmethod
    def locate(cls, agent: Agent, given: str | None) -> Self:
        """Find the target: `given`, from the agent's folder or this one, or else its main file."""
        if agent.origin is None:
            raise BadInput(
                "invalid_agent",
                f"{agent.definition.name} has no file of yours to repair.",
                "Make an agent of your own with `agentlab agent new`.",
            )
        file = Path(os.path.normpath(Path(agent.origin.folder, agent.origin.file)))
        targets = [cls(file, name, agent.definition.folder) for name in _own_files(agent, file)]
        if given is not None:
            starts = Path(agent.origin.folder), Path.cwd()
            places = [Path(os.path.normpath(start / given)) for start in starts]
            for place in filter(os.path.islink, places):
                raise _symlink(place.name)
            real = [os.path.realpath(place) for place in places]
            chosen = [each for path in real for each in targets if each.canonical == path]
            if not chosen:
                raise BadInput(
                    "invalid_target",
                    f"{given[:80]} is not one of the files that make up {agent.definition.name}.",
                    f"Those are {listed([each.name for each in targets], most=10)}.",
                )
            targets = chosen
        targets[0].read()
        return targets[0]

    @property
    def path(self) -> Path:
        return Path(os.path.normpath(self.agent_file.parent / (self.folder or "") / self.name))

    @property
    def canonical(self) -> str:
        return os.path.realpath(self.path)

    @property
    def shown(self) -> str:
        return self.path.name if self.name.startswith("/") else self.name

    @property
    def is_prose(self) -> bool:
        return self.name.lower().endswith(_PROSE)

    def role(self, agent: Agent) -> Role:
        if self.path == self.agent_file:
            return "settings"
        return "code" if agent.definition.runs_code else "instructions"

    def read(self) -> bytes:
        """Read the target.

        Its path was canonical when captured, so any link on the way is refused.
        """
        if self.canonical != str(self.path):
            raise _symlink(self.shown)
        check_outside(self.path, f"The target {self.shown}")
        return read_content(self.path, f"The target {self.shown}")

    def baseline(self) -> Agent:
        self.read()
        agent = find_agent(str(self.agent_file))
        moved = agent.definition.folder != self.folder
        if moved or self.name not in _own_files(agent, self.agent_file):
            raise BadInput(
                "invalid_target",
                f"{self.shown} is no longer part of {agent.definition.name}.",
                "Mark this repair stale, and capture a new one.",
            )
        return agent

    def applied(self, baseline: Agent, content: bytes) -> Agent:
        """Return the baseline with only this content changed, or raise if it is no valid agent."""
        role, text = self.role(baseline), decode_text(content, "It", limit=MAX_TEXT_BYTES)
        if not text.strip():
            raise _unfit("It is empty.")
        if role == "settings":
            agent = self._with_settings(baseline, text)
        else:
            before = as_bytes(baseline.files[self.name])
            if text == text_of(before):
                raise self._unchanged()
            if role == "code" and b"\0" in content and b"\0" not in before:
                raise _unfit("It holds null bytes.")  # As UTF-16 does, which few programs read.
            problem = role == "code" and self.name.endswith(".py") and _syntax_error(content)
            # Where the baseline does not parse either, the agent's Python is newer than the lab's.
            if problem and not _syntax_error(before):
                raise _unfit(f"It is not valid Python: {problem}.")
            stored = as_text(content) if role == "code" else text
            agent = baseline.model_copy(update={"files": baseline.files | {self.name: stored}})
        return agent.model_copy(update={"as_on_disk": False})

    def _with_settings(self, baseline: Agent, text: str) -> Agent:
        """Apply a new agent file. Only its settings may differ, so the comparison is fair."""
        definition = parse_toml(text, "It", AgentDefinition, code="invalid_candidate")
        if definition.model and definition.instructions is None:
            definition = definition.model_copy(update={"instructions": f"{INVESTIGATOR}.md"})
        for key, value in definition:
            if key not in ("settings", "description") and value != getattr(
                baseline.definition, key
            ):
                raise _unfit(f"It changes `{key}`, and a candidate may change only [settings].")
        if read_tuning(definition.settings) == read_tuning(baseline.definition.settings):
            raise self._unchanged()
        return baseline.model_copy(update={"definition": definition})

    def _unchanged(self) -> BadInput:
        return _unfit(f"It says the same as {self.shown} does now, so it would change nothing.")


def text_of(content: bytes) -> str:
    """Decode content for display. Bytes that are not text are escaped, and never dropped."""
    try:
        return decode_text(content, "It", limit=len(content))
    except BadInput:
        return content.decode(errors="backslashreplace")


def saved_like(original: bytes, content: bytes) -> bytes:
    """Convert text to the original's encoding and line endings. Other content is unchanged."""
    before, encoding = webencodings.decode(original, "utf-8")
    mark: bytes = webencodings.encode("\ufeff", encoding)
    try:
        text = decode_text(content, "It", limit=len(content))
    except BadInput:
        return content
    ending = "\r\n" if before.partition("\n")[0].endswith("\r") else "\n"
    saved: bytes = webencodings.encode(text.replace("\n", ending), encoding)
    return mark + saved if original.startswith(mark) else saved


def read_content(path: Path, what: str) -> bytes:
    content = DISK.content(path)
    if content is None:
        raise BadInput("unreadable_file", f"{what} is not there, or is no file.", "Check the path.")
    if content.startswith(STUB):
        raise BadInput("file_too_large", f"{what} is larger than the limit of 1 MiB.")
    return content


def _own_files(agent: Agent, file: Path) -> list[str]:
    """List the files that a repair may change, likeliest first. Bundled ones are left out."""
    definition = agent.definition
    if not definition.runs_code:
        written = read_toml(file, AgentDefinition, code="invalid_agent").instructions
        return [*filter(None, [written]), file.name]
    module = (definition.python or "").partition(":")[0].replace(".", "/")
    named = [*map(file_in, definition.command or ()), f"{module}.py"]
    return sorted(agent.files, key=lambda name: name not in named)


def _syntax_error(source: bytes) -> str | None:
    try:
        parse_python(source)
    except SyntaxError as error:
        return f"{error.msg} on line {error.lineno}" if error.lineno else error.msg
    return None


def _symlink(name: str) -> BadInput:
    return BadInput(
        "invalid_target",
        f"The target {name} is a symlink, or lies behind one.",
        "A repair changes only a real file at the path where it was captured.",
    )


def _unfit(reason: str) -> BadInput:
    return BadInput("invalid_candidate", reason)
