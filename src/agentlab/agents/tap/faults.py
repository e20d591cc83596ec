"""Which of a tapped program's failed calls still stand, and so bear on its verdict."""

from agentlab.agents.model.classify import prompt_was_truncated
from agentlab.agents.tap.traffic import Asked
from agentlab.contracts.errors import AgentFailure, HarnessFault, LabError

_MOST_REMEMBERED = 64


class Faults:
    def __init__(self) -> None:
        self._standing: list[tuple[Asked, LabError]] = []
        self._counted: list[tuple[Asked, str, int]] = []
        self.truncation: HarnessFault | None = None
        """Set once the server has dropped messages, which no later call undoes."""

    @property
    def harness_fault(self) -> HarnessFault | None:
        """The last failure of a provider that was not made good."""
        faults = (error for _, error in reversed(self._standing) if isinstance(error, HarnessFault))
        return next(faults, None)

    @property
    def agent_failure(self) -> AgentFailure | None:
        """The last refusal that the program caused, unless a call was served since."""
        errors = (error for _, error in reversed(self._standing) if isinstance(error, AgentFailure))
        return next(errors, None)

    def failed(self, asked: Asked, error: LabError) -> None:
        self._standing = [each for each in self._standing if not asked.continues(each[0])]
        self._standing.append((asked, error))

    def served(self, asked: Asked) -> None:
        """A provider's failure is made good when the same conversation gets a reply."""
        self._standing = [
            (earlier, error)
            for earlier, error in self._standing
            if not asked.continues(earlier)
            and not (asked.billed and (isinstance(error, AgentFailure) or not earlier.billed))
        ]

    def count_before_truncation(self, asked: Asked, served_by: str, tokens: int) -> int | None:
        """The count for an earlier, shorter prompt, if this one shows dropped messages."""
        earlier = [
            count for other, by, count in self._counted if by == served_by and asked.outgrew(other)
        ]
        self._counted = [*self._counted[-_MOST_REMEMBERED:], (asked, served_by, tokens)]
        return earlier[-1] if earlier and prompt_was_truncated(earlier[-1], tokens) else None
