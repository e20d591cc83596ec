"""Guess a project's agent, services and variables from the text of its files. Nothing is run."""

import io
import json
import os
import re
import shlex
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

from dotenv.parser import parse_stream

from agentlab.agents.process.program import program_of
from agentlab.core.agents import AgentDefinition
from agentlab.core.errors import BadInput
from agentlab.core.files import MAX_TEXT_BYTES, decode_leniently
from agentlab.core.redaction import SECRET_VARIABLE
from agentlab.llm.tap.routes import PROVIDER_VARIABLES
from agentlab.process.environment import variables
from agentlab.process.file_trees import DISK, is_walked

_MOST_FILES = 2_000
_DEEPEST = 4
_SKIPPED = re.compile(r"tests?|__tests__|docs?|build|dist|vendor|scenarios|migrations")
_NOT_PROGRAMS = re.compile(r"test_.*|.*[._](test|spec|config|d)|conftest|setup|__init__|noxfile")
_ENV_FILES = (".env.example", ".env.sample", ".env.template", ".env.local", ".env")
_NODE = (".js", ".mjs", ".cjs", ".ts", ".mts")
_RUNNERS = {".rb": ("ruby",), ".sh": ("bash",), ".go": ("go", "run")}
_SOURCES = (".py", *_NODE, *_RUNNERS)

_AGENT_NAME = re.compile(r"agent|bot|assistant|chat")
_MAIN_NAME = re.compile(r"main|__main__|cli|index|app|run")
_ARGUMENTS = re.compile(r"\bargv\b|\bARGV\b|argparse|\bclick\b|\btyper\b|os\.Args|\$[1@*]")
_STDIN = re.compile(r"\bstdin\b|(?<![\w.])input\(|readFileSync\(0", re.IGNORECASE)
_TASK_OPTION = re.compile(r"""["'](--(?:task|message|prompt|query|question|input|ask))["']""")
_SERVER = re.compile(
    r"\b(FastAPI|Starlette|Flask|\w*HTTPServer|express|[Ff]astify|createServer|ListenAndServe)\("
)
_APPLICATION = re.compile(r"^(\w+)(?:: *\w+)? *= *(?:\w+\.)?(FastAPI|Starlette|Flask)\(", re.M)
_DATA = re.compile(r"""["']([\w./-]*\w\.(?:jsonl?|csv|sql|ya?ml|txt|md|j2|html|ini|cfg|xml))["']""")

_NAME = r"[A-Z][A-Z0-9_]*"
_READS = re.compile(
    rf"""(?:environ(?:\.get)?|[gG]etenv|ENV(?:\.fetch)?|\benv(?:\.get)?)[(\[]\s*["']({_NAME})["']"""
    rf"|\benv\.({_NAME})\b|\$\{{?({_NAME}_(?:URL|KEY|TOKEN))\b"
)
_DESTRUCTURED = re.compile(r"\{([^{}]{1,500})\}\s*=\s*process\.env\b")
_ADDRESS_NAME = re.compile(r"(^|_)(URL|URI|ENDPOINT|API_BASE|BASE)$")
_NOT_A_SERVICE = re.compile(
    r"(^|_)(DATABASE|DB|POSTGRES\w*|MYSQL|REDIS|MONGO\w*|AMQP|BROKER|PROXY|OTEL|SENTRY|REDIRECT)_"
)
_MODEL_NAME = re.compile(r"(^|_)(MODEL|V?LLM|LITELLM|OPENAI|ANTHROPIC|OLLAMA|INFERENCE)_")
# A login, a query or a long part of the path may be a secret, as in a webhook's address.
_PLAIN_URL = re.compile(r"https?://(?:[\w.-]+|\[::1\])(?::\d{1,5})?(?:/(?:[a-z_-]{1,15}|v\d+))*/?")
_SDKS = {
    r"openai|from agents import": ("OPENAI_API_KEY", "OPENAI_BASE_URL"),
    r"anthropic": ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"),
}


@dataclass(frozen=True)
class Service:
    """A service of the agent's. Its `command` is as typed in the project's folder."""

    variable: str
    command: Sequence[str] = ()
    url: str | None = None
    state: str | None = None

    @property
    def name(self) -> str:
        short = re.sub(r"(_?(API|SERVICE|BASE|URL|URI|ENDPOINT))+$", "", self.variable.upper())
        return (short.strip("_") or "service").lower().replace("_", "-")[:50]


@dataclass(frozen=True)
class Needs:
    """What an agent's command needs: services, variables by name, and prompts."""

    services: Sequence[Service]
    env: Sequence[str]
    files: Sequence[str]


class Project:
    """The project in a folder. Of its `.env` files, only names and plain URLs are kept."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._sources = {name: self._text(name) for name in islice(self._walk(root), _MOST_FILES)}
        self._servers = [name for name, text in self._sources.items() if _SERVER.search(text)]

    @property
    def name(self) -> str:
        given = self._pyproject.get("name") or self._package.get("name") or self.root.name
        words = re.findall(r"[a-z0-9]+", str(given).rpartition("/")[2].lower())
        return "-".join(words)[:50].strip("-") or "app"

    def command(self) -> list[str] | None:
        """Propose the agent's command, with `{task}` where the program seems to take it."""
        found = [*self._declared_commands(), *self._script_commands()]
        if not found:
            return None
        _, words = max(found, key=lambda each: each[0])
        return self.with_task(words)

    def with_task(self, words: Sequence[str]) -> list[str]:
        """Give a command its task, as an argument or on stdin, unless it says how to get it."""
        code = "\n".join(self.files_of(words).values())
        if re.search(r"\{task\}|AGENTLAB_TASK", " ".join(words)):
            return list(words)
        if _STDIN.search(code) and not _ARGUMENTS.search(code):
            return ["sh", "-c", f'printf "%s\\n" "$AGENTLAB_TASK" | {shlex.join(words)}']
        return [*words, *_TASK_OPTION.findall(code)[:1], "{task}"]

    def needs_of(self, command: Sequence[str]) -> Needs:
        own = self.files_of(command) or {
            name: text for name, text in self._sources.items() if name not in self._servers
        }
        code = "\n".join(own.values())
        # A settings class reads BILLING_URL into `billing_url`, and never spells the variable.
        saved = [n for n in self._saved if re.search(rf"\b{n}\b", code, re.IGNORECASE)]
        implied = [n for sdk, names in _SDKS.items() if re.search(sdk, code) for n in names]
        providers = [name for name in self._saved if name in PROVIDER_VARIABLES]
        names = [
            name
            for name in dict.fromkeys([*_variables_in(code), *saved, *providers, *implied])
            if name not in variables({}) and not name.upper().startswith("AGENTLAB_")
        ]
        addresses = list(filter(self._is_a_service, names))
        servers = [name for name in self._servers if name not in own]
        prompts = [n for n in self.data_in(own) if re.search(r"prompt|instruction|system", n, re.I)]
        return Needs(
            services=[self._service(n, code, servers, len(addresses) == 1) for n in addresses],
            env=[name for name in names if name not in addresses],
            files=prompts,
        )

    def files_of(self, words: Sequence[str]) -> dict[str, str]:
        """Read the files that a command names, and those of the project's that they import."""
        with suppress(BadInput):
            definition = AgentDefinition.model_construct(name="", command=tuple(words))
            return program_of(definition, self.root).gather(DISK, self.root)
        return {}

    def data_in(self, files: Mapping[str, str]) -> list[str]:
        """List the data files that some code names from the project's folder."""
        named = {os.path.normpath(name) for text in files.values() for name in _DATA.findall(text)}
        return sorted(n for n in named if not re.search(r"^/|(^|/)\.", n) and self._has(n))

    def _declared_commands(self) -> Iterator[tuple[int, list[str]]]:
        """Yield a score and a command for each program that the project's metadata declares."""
        scripts = self._pyproject.get("scripts")
        for name, target in scripts.items() if isinstance(scripts, dict) else ():
            module, _, function = str(target).partition(":")
            path = module.replace(".", "/") + ".py"
            if {path, f"src/{path}"} & set(self._servers):
                continue
            score = 6 + 4 * bool(_AGENT_NAME.search(name))
            if self._venv and self._has(f"{self._venv}/bin/{name}"):
                yield score, [f"{self._venv}/bin/{name}"]
            elif function.isidentifier():  # It is not installed, so start it as its script would.
                source = "sys.path.insert(0, 'src'); " if self._has(f"src/{path}") else ""
                call = f"from {module} import {function}; sys.exit({function}())"
                yield score, [self._python, "-c", f"import sys; {source}{call}"]
        scripts, programs = self._package.get("scripts"), self._package.get("bin")
        start = str(scripts.get("start", "")).split() if isinstance(scripts, dict) else []
        programs = list(programs.values()) if isinstance(programs, dict) else [programs]
        for declared in (*programs, *start, self._package.get("main")):
            name = os.path.normpath(str(declared))
            if name.endswith(_NODE) and self._has(name) and name not in self._servers:
                yield 6 + 4 * bool(_AGENT_NAME.search(name)), self._runner(name)

    def _script_commands(self) -> Iterator[tuple[int, list[str]]]:
        """Yield a score and a command for each source file that looks like a program."""
        for name, text in self._sources.items():
            path = PurePosixPath(name)
            takes_input = bool(_ARGUMENTS.search(text) or _STDIN.search(text))
            starts = takes_input or "__main__" in text or path.stem == "__main__"
            named = 4 * bool(_AGENT_NAME.search(name)) + 2 * bool(_MAIN_NAME.fullmatch(path.stem))
            if name not in self._servers and (starts or named):
                yield named + 3 * starts + takes_input - len(path.parts), self._runner(name)

    def _runner(self, name: str) -> list[str]:
        path = PurePosixPath(name)
        if path.suffix in _NODE:
            tsx = "node_modules/.bin/tsx"
            return [tsx if path.suffix.endswith("ts") and self._has(tsx) else "node", name]
        if path.suffix != ".py":
            return [*_RUNNERS[path.suffix], name]
        in_a_package = self._has(str(path.parent / "__init__.py")) or path.stem == "__main__"
        if not (in_a_package and path.parent.parts):
            return [self._python, name]
        module = _module(name).removesuffix(".__main__")
        source = ["env", "PYTHONPATH=src"] if path.parts[0] == "src" else []
        return [*source, self._python, "-m", module]

    def _is_a_service(self, name: str) -> bool:
        if name in PROVIDER_VARIABLES or _MODEL_NAME.search(name) or _NOT_A_SERVICE.search(name):
            return False
        return bool(_ADDRESS_NAME.search(name) or self._saved.get(name))

    def _service(self, variable: str, code: str, servers: Sequence[str], alone: bool) -> Service:
        """Propose a server in the project for a variable, or else the address that it has now."""
        word = Service(variable).name.partition("-")[0]
        alike = [name for name in servers if word in name.lower()]
        for name in alike or (servers if alone and len(servers) == 1 else ()):
            if command := self._server_command(name):
                return Service(variable, command)
        default = re.search(
            rf"""\b{variable}\b[^\n"']{{0,12}}["']?[^\n"']{{0,12}}["'](http[^"']+)""", code
        )
        url = self._saved.get(variable) or (default and _plain(variable, default[1]))
        return Service(variable, url=url or None)

    def _server_command(self, name: str) -> list[str]:
        """Return a command that starts a server on `{port}`, or none if its port is fixed."""
        text = self._sources[name]
        if application := _APPLICATION.search(text):
            target = f"{_module(name)}:{application[1]}"
            source = ["env", "PYTHONPATH=src"] if name.startswith("src/") else []
            flask = application[2] == "Flask"
            server = ["flask", "--app", target, "run"] if flask else ["uvicorn", target]
            return [*source, self._python, "-m", *server, "--port", "{port}"]
        if "--port" in text:
            return [*self._runner(name), "--port", "{port}"]
        if ports := [each for each in _variables_in(text) if each.endswith("PORT")]:
            return ["env", f"{ports[0]}={{port}}", *self._runner(name)]
        return [*self._runner(name), "{port}"] if _ARGUMENTS.search(text) else []

    @cached_property
    def _saved(self) -> dict[str, str | None]:
        """The names in the `.env` files, each with its value only if that is a plain URL."""
        lines = (line for n in _ENV_FILES for line in parse_stream(io.StringIO(self._text(n))))
        return {
            line.key: _plain(line.key, line.value)
            for line in lines
            if line.key and line.value is not None and re.fullmatch(_NAME, line.key)
        }

    @cached_property
    def _venv(self) -> str | None:
        return next((n for n in (".venv", "venv", "env") if self._has(f"{n}/bin/python")), None)

    @property
    def _python(self) -> str:
        return f"{self._venv}/bin/python" if self._venv else "python3"

    @cached_property
    def _pyproject(self) -> dict[str, Any]:
        whole = self._parsed("pyproject.toml", tomllib.loads)
        tool = whole.get("tool")
        table = whole.get("project") or (tool.get("poetry") if isinstance(tool, dict) else None)
        return table if isinstance(table, dict) else {}

    @cached_property
    def _package(self) -> dict[str, Any]:
        return self._parsed("package.json", json.loads)

    def _parsed(self, name: str, parse: Callable[[str], Any]) -> dict[str, Any]:
        """Parse a file of metadata. One that is missing or broken proposes nothing."""
        with suppress(ValueError, RecursionError):
            if isinstance(found := parse(self._text(name)), dict):
                return found
        return {}

    def _walk(self, top: Path) -> Iterator[str]:
        for parent, folders, files in os.walk(top):
            folder = Path(parent)
            deep = len(folder.parts) - len(top.parts) >= _DEEPEST
            entered = (n for n in folders if is_walked(folder / n) and not _SKIPPED.fullmatch(n))
            folders[:] = [] if deep else sorted(entered)
            for path in (folder / name for name in sorted(files)):
                is_source = path.suffix in _SOURCES and not _NOT_PROGRAMS.fullmatch(path.stem)
                if is_source and is_walked(path) and str(path).isprintable():
                    yield path.relative_to(top).as_posix()

    def _has(self, name: str) -> bool:
        return os.path.isfile(self.root / name)  # noqa: PTH113 - it never raises

    def _text(self, name: str) -> str:
        if self._has(name):
            with suppress(OSError), (self.root / name).open("rb") as file:
                return "".join(decode_leniently([file.read(MAX_TEXT_BYTES)]))
        return ""


def _module(name: str) -> str:
    return name.removeprefix("src/").removesuffix(".py").replace("/", ".")


def _variables_in(code: str) -> list[str]:
    destructured = re.findall(rf"\b{_NAME}\b", " ".join(_DESTRUCTURED.findall(code)))
    return [*map("".join, _READS.findall(code)), *destructured]


def _plain(name: str, value: str) -> str | None:
    secret = SECRET_VARIABLE.search(name.replace("AUTH_", "")) or "WEBHOOK" in name
    return value if _PLAIN_URL.fullmatch(value) and not secret else None
