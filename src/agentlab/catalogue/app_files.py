"""Write the agent file and the case file that test a project as it is."""

import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from agentlab.catalogue.project import Needs, Project, Service
from agentlab.core.errors import BadInput

_APPLICATION = re.compile(r"([A-Za-z_][\w.]*):[A-Za-z_]\w*")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)


def agent_text(name: str, command: Sequence[str], needs: Needs) -> str:
    lines = [
        *_keys(name=name),
        'folder = ".."  # where it runs, and where the paths below start',
        *_keys(command=command, files=needs.files, env=needs.env),
    ]
    return "\n".join(lines) + "\n"


def case_text(
    project: Project, name: str, task: str, tasks: Path | None, services: Sequence[Service]
) -> str:
    rows = tasks and os.path.relpath(project.root / tasks, project.root / "scenarios")
    title = f"The tasks of {name}"
    blocks = [_keys(id=name, version=1, title=title, world="app", tasks=rows, task=task)]
    names = [service.name for service in services]
    for service in services:
        own = service.name if names.count(service.name) == 1 else service.variable.lower()
        blocks.append(_service_lines(project, own, service))
    return "\n\n".join(map("\n".join, blocks)) + "\n"


def write_new(contents: Mapping[Path, str]) -> None:
    """Write all the files or none of them, and never over one that exists."""
    written: list[Path] = []
    try:
        for path, text in contents.items():
            path.parent.mkdir(exist_ok=True)
            with path.open("x", encoding="utf-8") as file:
                written.append(path)
                file.write(text)
    except OSError as error:
        for each in written:
            each.unlink()
        problem = f"Cannot write {error.filename or path}: {error.strerror}."
        raise BadInput("unwritable_file", problem, "Nothing was written.") from None


def _service_lines(project: Project, name: str, service: Service) -> list[str]:
    lines = [f"[setup.services.{name}]", *_keys(variable=service.variable)]
    if service.command:
        lines += _command_lines(project, service.command)
    elif service.url:
        lines += _keys(url=service.url)
        lines += ["# scratch = true  # if its data does not matter; faults and repeats need it"]
    else:
        lines += ['command = ["python3", "../service.py", "{port}"]  # or: url = "http://..."']
        return [f"# {line}" for line in lines]
    return lines + (
        _keys(state=service.state) or ['# state = "/path"  # that shows its data as JSON']
    )


def _command_lines(project: Project, typed: Sequence[str]) -> Iterator[str]:
    """Respell a command that works in the project's folder, for the case's folder below it."""
    words, variables = list(typed), dict[str, str]()
    while len(words) > 1 and (words[0] == "env" or _ASSIGNMENT.fullmatch(words[0])):
        variables |= dict(_ASSIGNMENT.findall(words.pop(0)))
    if "{port}" not in " ".join(typed):
        variables["PORT"] = "{port}"
    modules = [found[1] for word in words if (found := _APPLICATION.fullmatch(word))]
    modules += [after for flag, after in pairwise(words) if flag == "-m"]
    paths = [f"{top}{each.replace('.', '/')}" for each in modules for top in ("", "src/")]
    scripts = [f"{path}{ending}" for path in paths for ending in (".py", "/__main__.py")]
    own = project.files_of([*words, *scripts, *(w for each in modules for w in ("-m", each))])
    data = [name for name in project.data_in(own) if name not in own]
    nested = any("/" in name for name in own)
    by_module = any(name in own for name in scripts)
    by_uvicorn = any(Path(word).name == "uvicorn" for word in words) and "--app-dir" not in words
    if data or not own or (by_module and (nested or not by_uvicorn)):
        # It finds its modules or its data from the project's folder, so it has to start there.
        script = shlex.join(words).replace("'{port}'", "{port}")
        words, files = ["sh", "-c", f"cd .. && exec {script}"], [*own, *data]
    else:
        files = [name for name in own if nested and name not in words]
        words = [_from_below(project, word, at) for at, word in enumerate(words)]
        words += ["--app-dir", ".."] if by_module else []
    yield from _keys(command=words, files=[f"../{name}" for name in files if name[0] != "/"])
    if variables:
        pairs = ", ".join(f"{name} = {_value(text)}" for name, text in variables.items())
        yield f"variables = {{ {pairs} }}"


def _from_below(project: Project, word: str, position: int) -> str:
    on_path = position == 0 and "/" not in word
    is_file = os.path.isfile(project.root / word)  # noqa: PTH113 - it never raises
    return os.path.normpath(f"../{word}") if is_file and not (on_path or word[0] == "/") else word


def _keys(**values: object) -> list[str]:
    return [f"{key} = {_value(value)}" for key, value in values.items() if value]


def _value(value: object) -> str:
    """Spell text, a number or a list of texts in TOML, which reads JSON's spelling but for DEL."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
