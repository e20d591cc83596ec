"""Settle what `agentlab init` writes, from its options, its questions and the project's files."""

import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from agentlab.cases.catalogue import USER_CASES, problem_with, read_catalogue
from agentlab.cases.tasks import cases_from_rows, read_rows
from agentlab.catalogue.agents import RESERVED_NAMES, USER_AGENTS, list_agents
from agentlab.catalogue.app_files import agent_text, case_text, write_new
from agentlab.catalogue.project import Project, Service
from agentlab.core.agents import AgentDefinition
from agentlab.core.cases import Case
from agentlab.core.errors import BadInput
from agentlab.core.files import parse_toml
from agentlab.core.phrases import listed
from agentlab.core.settings import bundled
from agentlab.terminal.output import command, present, say

_FIRST_TASK = "What can you help me with?"
_TASK_FIELDS = ("task", "message", "prompt", "input", "question", "query", "request", "text")
_NONE = "-"
_UNUSABLE = (*RESERVED_NAMES, "suite", "stack", "pyproject", "cargo")
"""The names of bundled agents, and of files that are never read as cases."""

Ask = Callable[[str, str], str]
"""Takes a question and a proposal, and returns the answer."""


@dataclass(frozen=True)
class Given:
    """The command's options."""

    name: str | None
    command: str | None
    services: Sequence[str]
    states: Sequence[str]
    env: Sequence[str]
    task: str | None
    tasks: Path | None


def set_up(given: Given, asks: bool, as_json: bool) -> None:
    ask: Ask = _ask if asks else lambda _, proposal: proposal
    project = Project(Path.cwd())
    if asks:
        say(f"Press Enter to take what is proposed, or type {_NONE} for none.")
    name = given.name or ask("A name for the agent and its case", _free_name(project))
    agent_path, case_path = _new_paths(name)
    words = _agent_command(project, given.command, ask)
    needs = project.needs_of(words)
    services = _services(needs.services, given, ask)
    # An address that the lab does not stand in front of reaches the agent as it is.
    proxied = {each.variable for each in services if each.command or each.url}
    names = [*needs.env, *(each.variable for each in needs.services), *given.env]
    proposal = " ".join(each for each in dict.fromkeys(names) if each not in proxied)
    env = ask("Variables to pass on to it, by name", proposal).replace(",", " ").split()
    task, tasks = _task(given, ask)
    contents = {
        agent_path: agent_text(name, words, replace(needs, env=env)),
        case_path: case_text(project, name, task, tasks, services),
    }
    parse_toml(contents[agent_path], "The agent", AgentDefinition, code="usage")
    first = _first_case(contents[case_path], tasks)
    write_new(contents)

    # A running service takes one run until it is declared scratch.
    can_explore = services and not any(each.url for each in services)
    case = first if any(each.url for each in services) else name
    verb = "explore" if can_explore else "run"
    next_command = command(f"{verb} {shlex.quote(case)} --agent {name}")
    lines = [
        f"Wrote {agent_path} and {case_path}.",
        f"The agent is: {_as_typed(words)}",
        *([f"It gets your {listed(env, most=20)}, where set."] if env else []),
        *_notes(services, case_path),
        *([f"Put a real task in {case_path}."] if task == _FIRST_TASK else []),
        f"Next: {next_command}",
    ]
    document = {"name": name, "files": list(map(str, contents)), "command": words, "env": env}
    present(
        as_json, {**document, "services": list(map(vars, services)), "next": next_command}, lines
    )


def _ask(question: str, proposal: str) -> str:
    say([(question, "bold"), f" [{proposal or _NONE}]"])
    if not (answer := sys.stdin.readline()):
        raise BadInput("usage", "Nobody answered, so nothing was written.", "Add --yes.")
    return "" if answer.strip() == _NONE else answer.strip() or proposal


def _free_name(project: Project) -> str:
    """Propose the project's name, changed if the lab has an agent, a case or a suite of it."""
    name = project.name
    case_files = [each.path for each in read_catalogue().sources.get(name, ())]
    ours = any(path.is_relative_to(bundled("scenarios").resolve()) for path in case_files)
    taken = ours or name in _UNUSABLE or (bundled("scenarios") / name).is_dir()
    return f"{name}-app" if taken else name


def _new_paths(name: str) -> tuple[Path, Path]:
    if not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,59}", name) or name in _UNUSABLE:
        raise BadInput(
            "usage",
            f"{name[:80]!r} cannot name an agent and its case.",
            "Give --name, in small letters, digits and -, and not that of a bundled agent.",
        )
    paths = USER_AGENTS / f"{name}.toml", USER_CASES / f"{name}.toml"
    advice = "Nothing was written. Give another --name."
    for path in filter(os.path.lexists, paths):
        raise BadInput("already_exists", f"{path} already exists.", advice)
    if name in read_catalogue().sources or name in [each.name for each in list_agents()]:
        raise BadInput("already_exists", f"An agent or a case is already named {name}.", advice)
    return paths


def _agent_command(project: Project, given: str | None, ask: Ask) -> list[str]:
    typed = given or ask("The command that runs it on one {task}", _as_typed(project.command()))
    if not typed:
        raise BadInput(
            "usage",
            "No program in this folder looks like an agent.",
            'Run this in your project, or give --command "python3 bot.py {task}".',
        )
    return project.with_task(_words(typed))


def _services(proposed: Sequence[Service], given: Given, ask: Ask) -> list[Service]:
    """Settle the services. Any that options name replace all those that were proposed."""
    services = [_service(*_pair("--service", each)) for each in given.services]
    for each in () if services else proposed:
        question = f"{each.variable}: a command that starts it on {{port}}, or its URL"
        services.append(_service(each.variable, ask(question, each.url or _as_typed(each.command))))
    states = dict(_pair("--state", each) for each in given.states)
    usable = [each.variable for each in services if each.command or each.url]
    for variable in states.keys() - usable:
        raise BadInput("usage", f"--state names {variable}, which is no service.", "Add --service.")
    for variable in (each for each in usable if each not in states):
        states[variable] = ask(f"{variable}: a path that shows its data as JSON", "")
    return [replace(each, state=states.get(each.variable) or None) for each in services]


def _service(variable: str, typed: str) -> Service:
    if re.match(r"\w+://|[\w.-]+:\d+(/|$)", typed):
        return Service(variable, url=typed if "://" in typed else f"http://{typed}")
    return Service(variable, _words(typed))


def _pair(option: str, text: str) -> tuple[str, str]:
    variable, _, value = text.partition("=")
    if not (variable.isascii() and variable.isidentifier() and value.strip()):
        example = "/refunds" if option == "--state" else "http://localhost:8000"
        advice = f"Write it as {option} BILLING_URL={example}."
        raise BadInput("usage", f"{option} takes a variable's name, = and a value.", advice)
    return variable, value.strip()


def _task(given: Given, ask: Ask) -> tuple[str, Path | None]:
    """Settle the case's `task`, and the file of its rows if it has one."""
    tasks = given.tasks
    if not (tasks or given.task):
        found = (path for place in ("", "*/") for path in Path().glob(f"{place}tasks.[jc][s]*"))
        usable = next((str(path) for path in found if _task_field(path)), "")
        tasks = Path(typed) if (typed := ask("A JSONL or CSV file of tasks", usable)) else None
    if tasks is None:
        return given.task or ask("A task for it", _FIRST_TASK) or _FIRST_TASK, None
    field = _task_field(tasks) or "task"
    return given.task or ask("The task, with a row's fields in braces", f"{{{field}}}"), tasks


def _task_field(path: Path) -> str | None:
    with suppress(BadInput, ValueError):  # If the file is chosen, loading it says what is wrong.
        names = {name.lower(): name for _, row in islice(read_rows(path), 1) for name in row}
        return next((names[each] for each in _TASK_FIELDS if each in names), None)
    return None


def _first_case(text: str, tasks: Path | None) -> str:
    """Check a case before it is written, and return its ID or that of its first row."""
    case = parse_toml(text, "The case", Case, code="usage")
    try:
        if problem := problem_with(case):
            raise ValueError(problem)
        return cases_from_rows(case, tasks)[0].id if tasks else case.id
    except ValueError as error:
        raise BadInput("usage", f"In the case, {error}.", "Nothing was written.") from None


def _notes(services: Sequence[Service], case_path: Path) -> Iterator[str]:
    for each in services:
        if each.command:
            yield f"{each.variable} is started afresh for each run: {_as_typed(each.command)}"
        elif each.url:
            yield f"{each.variable} leads to {each.url}. Calls to it are real: use a test copy."
        else:
            yield f"{each.variable} may be a service. Give its `command` or `url` in {case_path}."
    if not services:
        yield f"No service was found, so the lab will see no calls. Add yours to {case_path}."


def _words(typed: str) -> list[str]:
    try:
        words = shlex.split(typed)
    except ValueError as error:
        raise BadInput(
            "usage", f"A command cannot be read: {error}.", "Check its quotes."
        ) from None
    return ["env", *words] if words and re.match(r"\w+=", words[0]) else words


def _as_typed(words: Sequence[str] | None) -> str:
    return " ".join(w if re.fullmatch(r"[\w=]*\{\w+\}", w) else shlex.quote(w) for w in words or ())
