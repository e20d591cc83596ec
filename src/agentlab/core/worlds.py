"""The interface of a world: a family of tools, the state behind them, and an outcome check."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path

from agentlab.core.answers import Answer
from agentlab.core.attachments import NoShelf, Shelf
from agentlab.core.cases import Case, Snapshot
from agentlab.core.models import Json, Model
from agentlab.core.results import Check, Conduct, Fact, not_evaluated
from agentlab.core.scripts import Rehearsal
from agentlab.core.settings import Settings
from agentlab.core.tools import Tool
from agentlab.core.trace import Trace

CalledOff = Future[None]
"""Done once a run is cancelled, so that its world stops waiting for anything slow."""


@dataclass(frozen=True)
class Trial:
    """One instance of a world, as it stands within the current transaction."""

    id: str
    snapshot: Snapshot
    state: Json
    settings: Settings
    shelf: Shelf = field(default_factory=NoShelf)
    state_sha256: str = ""
    """The hash of the state as it was loaded, by which the gateway tells that it has changed."""


@dataclass(frozen=True)
class Moved:
    """What another actor did, in a sentence, and the state that it left."""

    summary: str
    state: Model


@dataclass(frozen=True)
class SharedServer:
    """A server that outlives a run. `repeatable` means that no run can affect the next."""

    address: str
    repeatable: bool


class World(ABC):
    name: str
    tool_names: tuple[str, ...] | None
    """What a case's `tools` may list: the last part of each route. None leaves it to the case."""
    has_reference = True
    """Whether the bundled programs know its tools."""
    needs_evidence = True
    """Whether an answer must rest on something read. If not, a case may ask, with `citations`."""
    moves: tuple[str, ...] = ()
    """What another actor can do here, for a case's `stale_observation` faults."""
    held = False
    """Whether a trial lives in the process that serves its tools, and ends with its run."""
    brief = False
    """Whether, once it is open, it only computes: it never waits, and so needs no thread."""
    takes_stages = False
    """Whether `open` passes a case's `task` and `expect` on as they are, as a later stage does."""
    drives_apps = False
    """Whether its tools believe what they are told of an app, and so are for `browser` agents."""
    part_names: tuple[str, ...] = ()
    """The checks that make up its outcome, if each is to be reported by name."""
    version: int
    """Of the outcome check. Raise it whenever `check` could decide a saved run differently."""

    @abstractmethod
    def validate(self, case: Case) -> None:
        """Raise ValueError unless the case's `setup` and `expect` make sense here. No I/O."""

    def sources(self, case: Case, folder: Path) -> dict[str, str]:
        """The files beside a valid case that are part of it. May raise ValueError."""
        return {}

    def is_solvable(self, case: Case) -> bool:
        """Whether the bundled programs can answer it."""
        return self.has_reference

    def rehearsal(self, case: Case, settings: Settings) -> Rehearsal | None:
        """Scripts with which `case check` can test a case that no program solves."""
        return None

    def runs_code(self, case: Case) -> bool:
        """Whether opening it runs or reaches something that the case itself names."""
        return False

    def variables(self, case: Case) -> Sequence[str]:
        """The environment variables that it passes on. Their values are redacted from a run."""
        return ()

    def server(self, case: Case) -> SharedServer | None:
        """The running server that the case uses, if any. Its runs go one at a time."""
        return None

    def check_available(self, case: Case, settings: Settings) -> None:  # noqa: B027
        """Raise at admission if `open` is sure to fail. Most worlds need nothing from outside."""

    @abstractmethod
    def open(
        self, case: Case, seed: int, settings: Settings, called_off: CalledOff | None = None
    ) -> Snapshot: ...

    @abstractmethod
    def tools(self, trial: Trial) -> Sequence[Tool]: ...

    @abstractmethod
    def answer_shape(self, snapshot: Snapshot) -> type[Answer]: ...

    def settle(self, snapshot: Snapshot) -> None:  # noqa: B027 - most are quick to observe
        """Do the slow part of `observe` ahead of it, outside any transaction. It may be skipped."""

    @abstractmethod
    def observe(self, trial: Trial) -> Json:
        """Do all the I/O that judging needs. The result is sealed with the run."""

    @abstractmethod
    def check(self, snapshot: Snapshot, trace: Trace, observed: Json) -> Check:
        """Judge a well-formed answer, from saved data alone."""

    def parts(self, snapshot: Snapshot, trace: Trace, observed: Json) -> Mapping[str, Check]:
        """Each of `part_names`, from saved data alone, and also of an agent that never answered."""
        return {}

    def contents(self, state: Json) -> Json | None:
        """What a person sees of a state and `diff` compares, with its `revision` if it has one."""
        return None

    def can_verify(self, snapshot: Snapshot) -> bool:
        return False

    def verify(self, snapshot: Snapshot, trace: Trace, observed: Json) -> Check:
        """Judge the state and the calls with no answer, from saved data alone."""
        return not_evaluated("This world is judged only by an answer.")

    def conduct(self, snapshot: Snapshot, trace: Trace, observed: Json) -> Conduct:
        """From saved data alone, and also of an agent that never answered."""
        return Conduct()

    def intervene(self, trial: Trial, move: str) -> Moved | None:
        """Make one of `moves`. None if the state leaves nothing for it to do."""
        return None

    def facts(self, snapshot: Snapshot, observed: Json) -> Sequence[Fact]:
        """What coverage asks about, from saved data alone."""
        return ()

    def close(self, snapshot: Snapshot) -> None:  # noqa: B027 - most hold only their saved state
        """Release whatever `open` made outside the database. It may be called twice."""
