"""The interface of a world: its tools, the state behind them, and a check of the outcome.

Every world extends `World`. Each protocol below it is an ability that a world may add, by defining
its members. Every method that judges a run does so from saved data alone.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, runtime_checkable

from agentlab.core.agents import AgentDefinition
from agentlab.core.answers import Answer
from agentlab.core.attachments import FileStore, NoFileStore
from agentlab.core.cases import Case, Snapshot
from agentlab.core.faults import Fault
from agentlab.core.models import Json, Model
from agentlab.core.results import Check, Conduct, Fact, not_evaluated
from agentlab.core.scripts import Rehearsal
from agentlab.core.settings import Settings
from agentlab.core.tools import Tool
from agentlab.core.trace import Trace

CalledOff = Future[None]
"""A future that completes when a run is cancelled, so that its world can stop waiting."""


@dataclass(frozen=True)
class Trial:
    """One instance of a world, with its current state."""

    id: str
    snapshot: Snapshot
    state: Json
    settings: Settings
    shelf: FileStore = field(default_factory=NoFileStore)
    state_sha256: str = ""
    """The hash of the state as it was loaded, by which the gateway tells that it has changed."""


class World(ABC):
    """What every world provides. One instance serves all trials, so it keeps no trial's state."""

    version: int
    """The version of `check`. Raise it whenever a saved run could be judged differently."""
    tool_names: tuple[str, ...] | None
    """The names that a case's `tools` may list, or None if it may list any."""
    held = False
    """Whether a trial lives in the process that serves its tools, and ends with its run."""
    takes_stages = False
    """Whether a case may have stages. `open` must then pass `task` and `expect` on unchanged."""

    @abstractmethod
    def validate(self, case: Case) -> None:
        """Raise ValueError unless the case's `setup` and `expect` make sense here. Do no I/O."""

    def check_available(self, case: Case, settings: Settings) -> None:  # noqa: B027
        """Raise a LabError before a run is queued, if `open` is sure to fail on this machine."""

    @abstractmethod
    def open(
        self, case: Case, seed: int, settings: Settings, called_off: CalledOff | None = None
    ) -> Snapshot:
        """Return the task, starting state and expectation that the case and seed give."""

    @abstractmethod
    def tools(self, trial: Trial) -> Sequence[Tool]:
        """Return the tools, bound to the trial's state. A read must change nothing shared."""

    @abstractmethod
    def observe(self, trial: Trial) -> Json:
        """Do all the I/O that judging needs. The result is sealed with the run."""

    @abstractmethod
    def check(self, snapshot: Snapshot, trace: Trace, observed: Json) -> Check:
        """Judge a run that ended with a reply or a well-formed answer."""

    def close(self, snapshot: Snapshot) -> None:  # noqa: B027
        """Release whatever `open` made outside the database. It may be called twice."""


@runtime_checkable
class TakesAnswer(Protocol):
    """A world whose agents call `submit_answer`. In any other, they reply in plain text."""

    def answer_shape(self, snapshot: Snapshot) -> type[Answer] | None:
        """Return the model of the answer, or None if this case takes a plain reply."""
        return None


@runtime_checkable
class Verifiable(Protocol):
    """A world that can judge its state with no answer: for `trial verify`, and after a stage."""

    def can_verify(self, snapshot: Snapshot) -> bool:
        return False

    def verify(self, snapshot: Snapshot, trace: Trace, observed: Json) -> Check:
        return not_evaluated("This world is judged only by an answer.")


@runtime_checkable
class GivesHints(Protocol):
    def hint(self, snapshot: Snapshot, trace: Trace, observed: Json) -> str:
        """Say why `verify` fails, without revealing any part of the expectation."""


@runtime_checkable
class ShowsState(Protocol):
    def contents(self, state: Json) -> Json | None:
        """Return what pages show of a state and `trial diff` compares, with any `revision`."""
        return None


@dataclass(frozen=True)
class Moved:
    """What another actor did, in a sentence, and the state that it left."""

    summary: str
    state: Model


@runtime_checkable
class HasMoves(Protocol):
    """A world in which another actor can act, for a case's `stale_observation` faults."""

    moves: tuple[str, ...] = ()

    def intervene(self, trial: Trial, move: str) -> Moved | None:
        """Make one of `moves`. Return None if the state leaves nothing to do."""
        return None


class LoggedAction(Model):
    """One entry in a world's log of changes. The world adds the fields."""

    @property
    @abstractmethod
    def summary(self) -> str: ...


@runtime_checkable
class HasDeployments(Protocol):
    """A world whose deployments `trial inspect` lists and `trial promote` changes."""

    def actions(self, state: Json) -> Sequence[LoggedAction]:
        """Return every change of the current deployment, oldest first."""

    def promote(self, trial: Trial) -> Moved:
        """Make the newest deployment current. Raise BadInput if it already is."""


@runtime_checkable
class JudgesConduct(Protocol):
    def conduct(self, snapshot: Snapshot, trace: Trace, observed: Json) -> Conduct:
        """Name the harm that an agent did, whether or not it answered."""
        return Conduct()


@runtime_checkable
class HasParts(Protocol):
    """A world whose outcome is made of several checks, each reported by name."""

    part_names: tuple[str, ...]

    def parts(self, snapshot: Snapshot, trace: Trace, observed: Json) -> Mapping[str, Check]:
        """Judge each of `part_names`, whether or not the agent answered."""


@runtime_checkable
class HasFacts(Protocol):
    def facts(self, snapshot: Snapshot, observed: Json) -> Sequence[Fact]:
        """Return the facts whose evidence the coverage check looks for."""
        return ()


@runtime_checkable
class Settles(Protocol):
    def settle(self, snapshot: Snapshot) -> None:
        """Do the slow part of `observe` ahead of it, outside any transaction. It may be skipped."""
        return


@runtime_checkable
class HasSources(Protocol):
    def sources(self, case: Case, folder: Path) -> dict[str, str]:
        """Read the files beside a valid case that are part of it. May raise ValueError."""
        return {}


@dataclass(frozen=True)
class SharedServer:
    """A server that outlives a run. `repeatable` means that no run can affect the next."""

    address: str
    repeatable: bool
    advice: str = (
        "In its [setup], give `reset`, a command that restores the server's data, or start the "
        "server by `command`. If no run can affect another, write `scratch = true`."
    )


@runtime_checkable
class UsesServer(Protocol):
    """A world that passes calls on to a server that the case names."""

    def shared_server(self, case: Case) -> SharedServer | None:
        """Return the server that outlives the case's runs, if any. They then go one at a time."""
        return None

    def passed_variables(self, case: Case) -> Sequence[str]:
        """Name the environment variables that the server gets. Runs redact their values."""
        return ()


@dataclass(frozen=True)
class ServiceAddress:
    """Where an HTTP service listens, and how the agent is led to the lab in its place."""

    name: str
    variable: str | None
    url: str
    host: str | None = None
    """The HTTPS name that the agent has built in."""
    mcp: bool = False
    stdio_program: str | None = None
    """The name of the program that the agent is to start, if it speaks MCP over stdio."""


@runtime_checkable
class HasServices(Protocol):
    """A world of the user's own HTTP services, which a program reaches through the lab's proxy."""

    def services(self, snapshot: Snapshot) -> Sequence[ServiceAddress]: ...

    def faults_for_the_tap(self, case: Case) -> Sequence[Fault]:
        """List the faults that can fire only if the lab sees the agent's model calls."""

    def agent_variables(self, snapshot: Snapshot) -> Mapping[str, str]:
        """Return the variables that the agent gets besides the services' addresses."""

    def check_services(self, snapshot: Snapshot) -> None:
        """Raise a harness fault if a service has died."""

    def as_clean_run(self, trace: Trace) -> Json:
        """Keep of a run without faults what a faulted run's `expectation["clean"]` needs.

        Its key `smooth` says whether the run finished and met no real failure.
        """


@runtime_checkable
class ReadsClaims(Protocol):
    def claim_reader(self, case: Case) -> AgentDefinition | None:
        """Return the model that the case names to read what an unclear reply claims."""


@runtime_checkable
class RunsCode(Protocol):
    def runs_code(self, case: Case) -> bool:
        """Return whether opening the case runs or reaches something that the case itself names."""


@runtime_checkable
class HasReference(Protocol):
    """A world whose tools the bundled rule-based agents know."""

    def is_solvable(self, case: Case) -> bool:
        """Return whether those agents can answer this case."""
        return True


@runtime_checkable
class Rehearses(Protocol):
    def rehearsal(self, case: Case, settings: Settings) -> Rehearsal | None:
        """Return scripts with which `case check` tests a case that no bundled agent solves."""


@runtime_checkable
class DrivesApps(Protocol):
    """A world whose tools believe what they are told of an app. Only `browser` agents may run."""

    drives_apps: bool
