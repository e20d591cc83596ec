"""The app world, behind the interface that all worlds share."""

import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from agentlab.core.agents import AgentDefinition
from agentlab.core.cases import Case, Snapshot
from agentlab.core.errors import HarnessFault
from agentlab.core.faults import Fault
from agentlab.core.matching import ROUTE
from agentlab.core.models import Json
from agentlab.core.results import Check
from agentlab.core.settings import Settings
from agentlab.core.tools import Tool
from agentlab.core.trace import Trace
from agentlab.core.worlds import CalledOff, ServiceAddress, SharedServer, Trial, World
from agentlab.process.start_checks import check_startable
from agentlab.worlds.app import rules
from agentlab.worlds.app.services import RunningServices, passed_names
from agentlab.worlds.app.setup import (
    TOOL_NAME,
    Rules,
    check_faults,
    gather_sources,
    needs_the_tap,
    parse,
)

_LOOPBACK = ("localhost", "127.0.0.1", "::1", "0.0.0.0")

_running: dict[str, RunningServices] = {}


class App(World):
    version = 2
    tool_names = None
    held = True
    part_names = tuple(Rules.model_fields)

    def validate(self, case: Case) -> None:
        parsed = parse(case)
        if case.tools:
            raise ValueError("an app has its own tools, so leave `tools` out")
        check_faults(case, parsed.setup)
        for rule in parsed.expect.calls:
            if not (ROUTE.fullmatch(rule.tool) or TOOL_NAME.fullmatch(rule.tool)):
                wrong = rule.tool[:80]
                raise ValueError(
                    f"in `expect.calls`, write {wrong!r} as METHOD /path, or a tool's name"
                )

    def sources(self, case: Case, folder: Path) -> dict[str, str]:
        return gather_sources(parse(case).setup, folder)

    def runs_code(self, case: Case) -> bool:
        return True

    def passed_variables(self, case: Case) -> Sequence[str]:
        return passed_names(parse(case).setup)

    def shared_server(self, case: Case) -> SharedServer | None:
        running = [service for service in parse(case).setup.services.values() if service.url]
        if not running:
            return None
        return SharedServer(
            min(_address(service.url or "") for service in running),
            repeatable=all(service.scratch for service in running),
            advice="Give the service `scratch = true` if its data does not matter, with a `reset` "
            "command that restores it. Or start it by `command`.",
        )

    def check_available(self, case: Case, settings: Settings) -> None:
        setup = parse(case).setup
        # A later command's program may be one that `prepare` makes.
        for words in setup.commands[:1] if setup.prepare else setup.commands:
            if case.folder:
                check_startable(words, case.sources, case.folder)

    def open(
        self, case: Case, seed: int, settings: Settings, called_off: CalledOff | None = None
    ) -> Snapshot:
        services, key = RunningServices(case, parse(case).setup, called_off), secrets.token_hex(16)
        services.start()
        _running[key] = services
        return Snapshot(case=case, seed=seed, task=case.task, state={"app": key}, expectation={})

    def tools(self, trial: Trial) -> Sequence[Tool]:
        return ()

    def services(self, snapshot: Snapshot) -> Sequence[ServiceAddress]:
        return _services_of(snapshot).addresses

    def faults_for_the_tap(self, case: Case) -> Sequence[Fault]:
        return [fault for fault in case.possible_faults if needs_the_tap(fault, parse(case).setup)]

    def agent_variables(self, snapshot: Snapshot) -> Mapping[str, str]:
        return _services_of(snapshot).agent_variables

    def check_services(self, snapshot: Snapshot) -> None:
        _services_of(snapshot).check_alive(suspected=True)

    def settle(self, snapshot: Snapshot) -> None:
        _services_of(snapshot).final_state()

    def observe(self, trial: Trial) -> Json:
        services = _services_of(trial.snapshot)
        return {"before": services.before, "after": services.final_state()}

    def claim_reader(self, case: Case) -> AgentDefinition | None:
        return parse(case).expect.rules.false_report.reader

    def as_clean_run(self, trace: Trace) -> Json:
        return rules.as_clean_run(trace)

    def parts(self, snapshot: Snapshot, trace: Trace, observed: Json) -> Mapping[str, Check]:
        return rules.apply_rules(snapshot, trace, observed)

    def check(self, snapshot: Snapshot, trace: Trace, observed: Json) -> Check:
        return rules.outcome(snapshot, trace, observed)

    def close(self, snapshot: Snapshot) -> None:
        if services := _running.pop(snapshot.state["app"], None):
            services.close()


def _services_of(snapshot: Snapshot) -> RunningServices:
    if services := _running.get(snapshot.state["app"]):
        return services
    raise HarnessFault("service_failed", "The run's services ended with the worker that ran them.")


def _address(url: str) -> str:
    parts = urlsplit(url)
    host = "localhost" if parts.hostname in _LOOPBACK else parts.hostname
    return f"{host}:{parts.port or (443 if parts.scheme == 'https' else 80)}"
