"""Find an agent by name or path, and freeze one version of it."""

import difflib
import functools
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from agentlab.agents.process.program import in_git, program_of
from agentlab.agents.rule_based import SCRIPT_FILE, SCRIPTED
from agentlab.core.agents import Agent, AgentDefinition, Origin
from agentlab.core.canonical import canonical
from agentlab.core.errors import BadInput
from agentlab.core.files import read_text, read_toml
from agentlab.core.models import Json, Model, explain
from agentlab.core.scripts import Script
from agentlab.core.settings import PACKAGE, bundled
from agentlab.llm.providers import PROVIDERS, same_server
from agentlab.process.file_trees import DISK, Commit, Tree
from agentlab.process.start_checks import is_script
from agentlab.worlds.rule_based import PROGRAMS

INVESTIGATOR = "investigator"
PERSON = Agent(definition=AgentDefinition(name="person", description="Whoever holds the token."))
SAMPLE_APP = "rule-based-chat"
SAMPLE_FOLDER = (bundled("fixtures") / "chat").resolve()
_SAMPLES = {path.stem: path for path in SAMPLE_FOLDER.glob(f"{SAMPLE_APP}*.toml")}

USER_AGENTS = Path("agents")
RESERVED_NAMES = (*PROGRAMS, *_SAMPLES, INVESTIGATOR, PERSON.definition.name)

_RULE_BASED_SOURCES = (
    "agents/rule_based.py",
    "worlds/rule_based.py",
    "worlds/*/agents.py",
    "worlds/*/agents/*.py",
)


class Listed(Model):
    """An agent in a listing. `agent` is None if it still needs a model, or its file is broken."""

    name: str
    kind: str | None
    description: str
    bundled: bool
    agent: Agent | None = None
    problem: str | None = None


def find_agent(name: str | None, *, model: str | None = None, base_url: str | None = None) -> Agent:
    """Find an agent: one in ./agents, a bundled one, a file's path, or `provider:model`."""
    overrides = {key: value for key, value in (("model", model), ("base_url", base_url)) if value}
    if name in RESERVED_NAMES and name in _user_files_by_name():
        return with_revision(_from_file(_user_file(name), overrides))
    name = name or (INVESTIGATOR if model or base_url else "reference")
    if name in PROGRAMS:
        if overrides:
            raise BadInput(
                "invalid_agent",
                f"{name} is rule-based, so --model and --base-url do not apply to it.",
                "Give a model as --model provider:model, with no --agent.",
            )
        return program(name)
    if name == INVESTIGATOR:
        return _investigator(overrides)
    if path := _SAMPLES.get(name) or _as_path(name):
        return with_revision(_from_file(path, overrides))
    if ":" in name:
        return _investigator({"model": name, **overrides})
    return with_revision(_from_file(_user_file(name), overrides))


def find_committed(name: str, revision: str) -> Agent:
    """Load an agent file, and the files that it names, as they were at a git revision."""
    path = _as_path(name) or _user_file(name)
    agent = with_revision(_from_file(path, {}, Commit(revision)), revision)
    return agent.model_copy(update={"as_on_disk": False})


def with_revision(agent: Agent, revision: str | None = None) -> Agent:
    """Add the agent's git revision. Asking git is slow, so this waits until it is about to run."""
    if agent.origin is None or not agent.definition.runs_code:
        return agent
    return agent.model_copy(update={"origin": in_git(agent.origin, revision)})


def list_agents() -> list[Listed]:
    """List every agent that is defined on disk. A broken file is listed with its problem."""
    listed = [
        Listed(
            name=INVESTIGATOR,
            kind="model",
            description="The bundled instructions, on the model that --model names.",
            bundled=True,
        )
    ]
    listed += [_listed(program(name), True) for name, each in PROGRAMS.items() if not each.control]
    listed.append(_listed(_from_file(_SAMPLES[SAMPLE_APP], {}), True))
    own = _user_files_by_name()
    listed = [each for each in listed if each.name not in own]
    for path in _user_files():
        try:
            listed.append(_listed(_from_file(path, {}), False))
        except BadInput as error:
            name, problem = _file_name(path), str(error)
            listed.append(
                Listed(name=name, kind=None, description="", bundled=False, problem=problem)
            )
    return listed


def is_bundled(agent: Agent) -> bool:
    """Return whether the agent is the sample app, or one of its controls."""
    return agent.origin is not None and Path(agent.origin.folder) == SAMPLE_FOLDER


@functools.cache
def program(name: str) -> Agent:
    """Return a rule-based agent. Its version covers the source of all of them."""
    sources = sorted(path for pattern in _RULE_BASED_SOURCES for path in PACKAGE.glob(pattern))
    return Agent(
        definition=AgentDefinition(name=name, description=PROGRAMS[name].description, program=name),
        files={path.relative_to(PACKAGE).as_posix(): read_text(path) for path in sources},
    )


def scripted(script: Script) -> Agent:
    definition = AgentDefinition(name=script.name, description=script.description, program=SCRIPTED)
    files = {**program("reference").files, SCRIPT_FILE: canonical(script).decode()}
    return Agent(definition=definition, files=files)


def _as_path(name: str) -> Path | None:
    """Return the agent file that a name is the path of, if any.

    It uses `os.path`, since `Path` raises for an overlong name or an unknown ~user.
    """
    path = os.path.expanduser(name)  # noqa: PTH111
    if name.lower().endswith(".toml"):
        return Path(path)
    candidates = (Path(path), Path(path, "agent.toml"))
    return next(filter(os.path.isfile, candidates), None)


def _listed(agent: Agent, ours: bool) -> Listed:
    definition = agent.definition
    return Listed(
        name=definition.name,
        kind=definition.kind,
        description=definition.description or definition.model or "",
        bundled=ours,
        agent=agent,
    )


def _investigator(overrides: Json) -> Agent:
    if "model" not in overrides:
        raise BadInput(
            "invalid_agent", "The investigator needs a model.", "Add --model provider:model."
        )
    return _with_instructions(_define({"name": INVESTIGATOR, **overrides}), _read_bundled)


def _from_file(path: Path, overrides: Json, tree: Tree = DISK) -> Agent:
    if is_script(path.name):
        raise BadInput(
            "invalid_agent",
            f"{path} is a program, and not an agent file.",
            "Name it as `command` in a TOML file. `agentlab agent new NAME` writes one.",
        )
    written = read_toml(path, AgentDefinition, code="invalid_agent", read=tree.text)
    if written.runs_code and overrides:
        raise BadInput(
            "invalid_agent",
            f"{written.name} is a program, so --model and --base-url do not apply to it.",
        )
    definition = _define(
        {**_kept(written, overrides.get("model"), overrides.get("base_url")), **overrides}
    )
    if not (definition.model or definition.runs_code):
        raise BadInput(
            "invalid_agent",
            f"{path} names no model, command or Python function.",
            'Add model = "provider:model" or command = ["python3", "agent.py"] to it.',
        )
    if definition.name in (INVESTIGATOR, PERSON.definition.name):
        raise BadInput(
            "invalid_agent", f"{path}: {definition.name} is a bundled name.", "Choose another."
        )
    try:
        canonical(definition)
    except (TypeError, ValueError):
        raise BadInput(
            "invalid_agent", f"{path}: [settings] holds a date, inf or nan.", "Correct the file."
        ) from None
    beside = path.parent.resolve()
    folder = Path(os.path.normpath(beside / (definition.folder or "")))
    if definition.folder and not os.path.isdir(folder):  # noqa: PTH112 - it never raises
        problem = f"{path}: `folder` is {definition.folder[:80]!r}, which is no folder."
        raise BadInput("invalid_agent", problem, "Write it relative to that file.")
    origin = Origin(folder=str(folder), file=os.path.relpath(beside / path.name, folder))
    if definition.runs_code:
        files = program_of(definition, folder).gather(tree, folder)
        return Agent(definition=definition, files=files, origin=origin)
    agent = _with_instructions(definition, lambda name: tree.text(path.parent / name))
    as_written = all(getattr(written, key) == value for key, value in overrides.items())
    return agent.model_copy(update={"as_on_disk": as_written, "origin": origin})


def _kept(written: AgentDefinition, model: str | None, base_url: str | None) -> Json:
    """Return the keys of an agent file that still apply when its model or server is overridden.

    A price belongs to the file's own model, and a key to the server that it was issued for.
    """
    dropped = set()
    if base_url and written.base_url and not same_server(base_url, written.base_url):
        dropped.add("api_key_env")
    if model and written.model and model != written.model:
        dropped.add("price")
        if written.base_url is None and _vendor(model) != _vendor(written.model):
            dropped.add("api_key_env")
    return written.model_dump(exclude_unset=True, exclude=dropped)


def _vendor(model: str) -> str | None:
    provider = PROVIDERS.get(model.partition(":")[0])
    return provider.vendor if provider else None


def _define(keys: Json) -> AgentDefinition:
    try:
        return AgentDefinition.model_validate(keys)
    except ValidationError as error:
        raise BadInput("invalid_agent", f"{explain(error)}.", "Correct that option.") from None


def _read_bundled(name: str) -> str:
    return read_text(PACKAGE / "agents" / name)


def _with_instructions(definition: AgentDefinition, read: Callable[[str], str]) -> Agent:
    if definition.instructions is None:
        read = _read_bundled
        definition = definition.model_copy(update={"instructions": f"{INVESTIGATOR}.md"})
    name = definition.instructions or ""
    return Agent(definition=definition, files={name: read(name)})


def _user_files() -> list[Path]:
    return sorted(
        [*USER_AGENTS.glob("[!.]*.[tT][oO][mM][lL]"), *USER_AGENTS.glob("*/agent.[tT][oO][mM][lL]")]
    )


def _file_name(path: Path) -> str:
    return path.parent.name if path.name.lower() == "agent.toml" else path.stem


def _user_files_by_name() -> dict[str, list[Path]]:
    """Index agent files by their `name`, and by file name, since a broken one has no other."""
    by_name: dict[str, list[Path]] = {}
    for path in _user_files():
        names = {_file_name(path)}
        with suppress(BadInput):
            names.add(read_toml(path, AgentDefinition, code="invalid_agent").name)
        for each in names:
            by_name.setdefault(each, []).append(path)
    return by_name


def _user_file(name: str) -> Path:
    by_name = _user_files_by_name()
    match by_name.get(name, []):
        case [path]:
            return path
        case [first, second, *_]:
            raise BadInput(
                "invalid_agent", f"Both {first} and {second} are {name}.", "Give a path instead."
            )
    close = difflib.get_close_matches(
        name.lower(), [INVESTIGATOR, SAMPLE_APP, *PROGRAMS, *by_name], n=1
    )
    hint = f"Did you mean {close[0]}? " if close else ""
    raise BadInput(
        "unknown_agent",
        f"There is no agent {name[:80]!r}.",
        f"{hint}`agentlab agent list` shows them all.",
    )
