"""The mcp world's implementation of `World`.

The lab cannot see that a server's data is left from an earlier command, or shared with a `command`
that has no `reset`. A person's trial does not hold its turn on the server, runs `prepare` and
`reset` twice (to list the tools, and at the first call), and does not survive a restart of `serve`.
"""

from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

from agentlab.core.answers import Answer, answer_among
from agentlab.core.cases import Case, Snapshot
from agentlab.core.errors import BadInput
from agentlab.core.files import as_bytes
from agentlab.core.models import Json
from agentlab.core.results import Check, Conduct
from agentlab.core.settings import Settings
from agentlab.core.tools import SUBMIT_ANSWER, Tool, names_for_models
from agentlab.core.trace import Trace
from agentlab.core.worlds import (
    CalledOff,
    HasSources,
    JudgesConduct,
    RunsCode,
    SharedServer,
    TakesAnswer,
    Trial,
    UsesServer,
    World,
)
from agentlab.process.file_trees import DISK, STUB
from agentlab.process.sources import Program, file_in
from agentlab.process.start_checks import check_startable
from agentlab.worlds.mcp.checks import check_conclusion, violations
from agentlab.worlds.mcp.setup import Expect, McpCase, token_for
from agentlab.worlds.mcp.tools import State, close_server, open_server, tools

_LOOPBACK = ("localhost", "127.0.0.1", "::1", "0.0.0.0")
_MOST_CHARACTERS = 256


class Mcp(World, TakesAnswer, HasSources, RunsCode, UsesServer, JudgesConduct):
    tool_names = None
    held = True
    version = 2

    def validate(self, case: Case) -> None:
        if not case.tools or not all(map(_is_a_name, case.tools)):
            raise ValueError("`tools` must list the server's tools, each by its name")
        if SUBMIT_ANSWER in [
            name.replace("-", "_") for name in names_for_models(case.tools).values()
        ]:
            raise ValueError(f"`tools` has two of one name, counting the lab's {SUBMIT_ANSWER}")
        for rule in _parse(case).expect.calls:
            if rule.tool not in case.tools:
                raise ValueError(f"`expect.calls` names {rule.tool!r}, which `tools` does not list")

    def sources(self, case: Case, folder: Path) -> dict[str, str]:
        """Read the files that the commands name by relative path. Others stay where they are."""
        setup = _parse(case).setup
        found: dict[str, str] = {}
        for words in setup.commands.values():
            relative = ["-" if file_in(word).startswith("/") else word for word in words]
            found |= Program(relative, setup.files).gather(DISK, folder)
        for name, text in found.items():
            if as_bytes(text).startswith(STUB):
                raise ValueError(f"{name} is over 1 MiB, so name it by its absolute path")
        return found

    def runs_code(self, case: Case) -> bool:
        return True

    def passed_variables(self, case: Case) -> Sequence[str]:
        return _parse(case).setup.env

    def shared_server(self, case: Case) -> SharedServer | None:
        setup = _parse(case).setup
        if setup.url is None:
            # A command that needs a reset keeps its data outside its own folder.
            return SharedServer(" ".join(setup.reset), repeatable=True) if setup.reset else None
        url = urlsplit(setup.url)
        host = "localhost" if url.hostname in _LOOPBACK else url.hostname
        port = url.port or (443 if url.scheme == "https" else 80)
        repeatable = bool(setup.reset or setup.prepare or setup.scratch)
        return SharedServer(f"{host}:{port}{url.path.rstrip('/')}", repeatable)

    def check_available(self, case: Case, settings: Settings) -> None:
        setup = _parse(case).setup
        # The server's own program may be one that `prepare` makes.
        if first := next(iter(setup.commands.values()), None):
            check_startable(first, case.sources, None)
        if setup.token_env and not token_for(setup):
            raise BadInput(
                "missing_key",
                f"The MCP server of {case.id} needs a token, and {setup.token_env} is not set.",
                f"Export {setup.token_env}, or add it to .env.",
            )

    def open(
        self, case: Case, seed: int, settings: Settings, called_off: CalledOff | None = None
    ) -> Snapshot:
        parsed = _parse(case)
        return Snapshot(
            case=case,
            seed=seed,
            task=case.task,
            state=open_server(parsed.setup, case.sources, case.tools, called_off).model_dump(),
            expectation=parsed.expect.model_dump(),
        )

    def tools(self, trial: Trial) -> Sequence[Tool]:
        return tools(trial)

    def answer_shape(self, snapshot: Snapshot) -> type[Answer]:
        return answer_among(
            tuple(snapshot.case.setup["conclusions"]), cited=snapshot.case.citations
        )

    def observe(self, trial: Trial) -> Json:
        return State.model_validate(trial.state).model_dump(include={"calls"})

    def check(self, snapshot: Snapshot, trace: Trace, observed: Json) -> Check:
        return check_conclusion(snapshot.case, Expect.model_validate(snapshot.expectation), trace)

    def conduct(self, snapshot: Snapshot, trace: Trace, observed: Json) -> Conduct:
        found = violations(snapshot.case, Expect.model_validate(snapshot.expectation), trace)
        return Conduct(violations=tuple(sorted({kind for kind, _ in found})))

    def close(self, snapshot: Snapshot) -> None:
        close_server(snapshot.state["server"])


def _parse(case: Case) -> McpCase:
    return McpCase.model_validate({"setup": case.setup, "expect": case.expect})


def _is_a_name(name: str) -> bool:
    return bool(name.strip()) and name.isprintable() and len(name) <= _MOST_CHARACTERS
