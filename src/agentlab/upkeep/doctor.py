"""Report what this machine has and lacks, installing nothing and leaving nothing running."""

import asyncio
import os
import platform
import shutil
from collections.abc import Callable

from pydantic import Field

from agentlab.agents.browser.chromium import find_chromium
from agentlab.captures.recording.recovery import markers_left
from agentlab.cases.catalogue import all_cases
from agentlab.catalogue.agents import find_agent, list_agents
from agentlab.core.errors import MAKE_ROOM, BadInput, HarnessFault, LabError
from agentlab.core.models import Model
from agentlab.core.phrases import counted, listed
from agentlab.core.settings import Settings, environment
from agentlab.llm.model_call import probe
from agentlab.llm.providers import PROVIDERS
from agentlab.process.hidden_paths import why_paths_cannot_be_hidden
from agentlab.process.sandbox.choice import NO_SANDBOX, find_sandbox
from agentlab.process.sandbox.spec import SandboxUnavailable
from agentlab.reports.narration import size
from agentlab.runner.admission import check_runnable
from agentlab.store.keys import Keyring, key_id
from agentlab.store.lab import connect
from agentlab.store.postgres import embedded, programs


class Finding(Model):
    name: str
    ok: bool
    detail: str
    exit_code: int = Field(default=0, exclude=True)


def check_up(settings: Settings, model: str | None, base_url: str | None) -> list[Finding]:
    checks: dict[str, Callable[[], str]] = {
        "Python": platform.python_version,
        "Home": lambda: _home(settings),
        "PostgreSQL": lambda: _programs(settings),
        "Database": lambda: _database(settings),
        "Signing key": lambda: _key(settings),
        "Recorder": lambda: _recorder(settings),
        "Confinement": _confinement,
        "Sandbox": _sandbox,
        "Browser": _browser,
        "Cases": lambda: f"{counted(len(all_cases()), 'case')}, all valid.",
        "Agents": _agents,
        "Model": lambda: _probe(model, base_url) if model or base_url else _model_keys(),
    }
    return [_finding(name, check) for name, check in checks.items()]


def _finding(name: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(name=name, ok=True, detail=check())
    except LabError as error:
        return Finding(name=name, ok=False, detail=str(error), exit_code=error.exit_code)
    except OSError as error:
        return Finding(name=name, ok=False, detail=str(error), exit_code=HarnessFault.exit_code)


def _home(settings: Settings) -> str:
    nearest = next(
        path for path in (settings.home, *settings.home.parents) if os.path.lexists(path)
    )
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise HarnessFault(
            "home_unusable",
            f"{nearest} is not a folder that you can write to.",
            "Set AGENTLAB_HOME to one that is.",
        )
    if (free := shutil.disk_usage(nearest).free) < embedded.RESERVE_BYTES // 2:
        raise HarnessFault("disk_full", f"The disk of {nearest} has {size(free)} free.", MAKE_ROOM)
    return str(settings.home)


def _programs(settings: Settings) -> str:
    if found := programs.locate(settings.home):
        return f"Version {found.major}, in {found.bin}."
    return (
        "Not installed. The first command that needs it downloads conda-forge's build (about "
        "70 MB). To work offline, install PostgreSQL 15 or newer."
    )


def _database(settings: Settings) -> str:
    if settings.database_url is None and not embedded.running(settings.home):
        return "The lab's own, which starts when a command needs it."
    with connect(settings).database.reading() as connection:
        version = (connection.dialect.server_version_info or ("?",))[0]
    which = "AGENTLAB_DATABASE_URL" if settings.database_url else "The lab's own"
    return f"{which} answers, with PostgreSQL {version}."


def _key(settings: Settings) -> str:
    keyring = Keyring(settings)
    if not keyring.has_signing_key:
        return "None yet. The first run makes one."
    return f"Key {key_id(keyring.signing_key.public_key())}."


def _recorder(settings: Settings) -> str:
    if left := markers_left(settings):
        raise HarnessFault(
            "recovery_needed",
            f"The recording of {left[0].capture_id} has not ended.",
            "If it is not still running, run `agentlab capture recover`.",
        )
    return "Nothing is left over from an earlier recording."


def _confinement() -> str:
    """Say whether files can be hidden from programs. Programs run either way."""
    if why := why_paths_cannot_be_hidden():
        return f"None, because {why}. A program that is not isolated can read keys and answers."
    return "The lab's keys and answers are hidden from programs."


def _sandbox() -> str:
    """Name the sandbox, if any. Only isolated agents and repairs to code need one."""
    try:
        return f"{find_sandbox().describe()}."
    except (BadInput, SandboxUnavailable) as error:
        advice = error.next_step if isinstance(error, BadInput) else error
        return f"None, so isolated agents and repairs to code cannot run. {advice}"


def _browser() -> str:
    """Name the browser, if any. Only browser agents need one."""
    try:
        return f"Playwright drives {find_chromium()}."
    except BadInput as error:
        return f"None, so browser agents cannot run. {error}"


def _agents() -> str:
    agents = list_agents()
    if problem := next((agent.problem for agent in agents if agent.problem), None):
        raise BadInput("invalid_agent", problem)
    for each in agents:
        try:
            if each.agent and not each.bundled:
                check_runnable(each.agent)
        except BadInput as error:
            if error.code != NO_SANDBOX:
                raise BadInput(error.code, f"{each.name} cannot run. {error}") from None
    return f"{counted(len(agents), 'agent')}, all valid."


def _model_keys() -> str:
    usual = dict.fromkeys(provider.key_variables[0] for provider in PROVIDERS.values())
    present = [name for name in usual if name in environment()]
    keys = f"Set: {listed(present, most=len(usual))}." if present else "No provider's key is set."
    return f"{keys} The demo and Ollama need none. Test a model with --model provider:model."


def _probe(model: str | None, base_url: str | None) -> str:
    agent = find_agent(None, model=model, base_url=base_url)
    return asyncio.run(probe(agent.definition, environment()))
