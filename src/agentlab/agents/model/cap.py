"""The output cap of a conversation: the agent's own, or one that adapts to the model."""

from agentlab.agents.model.classify import SMALLEST_USEFUL_CAP, Cause
from agentlab.agents.model.failures import Failure
from agentlab.agents.model.providers import Endpoint
from agentlab.agents.model.reasoning import thinking_budget

FIRST_CAP = 16_384
LARGEST_CAP = 65_536
_SMALLEST_CAP_FOR_A_RATE_LIMIT = 2_048


class OutputCap:
    def __init__(self, endpoint: Endpoint) -> None:
        tuning = endpoint.tuning
        thinking = thinking_budget(tuning.thinking) if endpoint.provider.wire == "anthropic" else 0
        self._chosen = tuning.max_tokens is not None
        self.tokens = tuning.max_tokens or FIRST_CAP + thinking
        self._largest = tuning.max_tokens or LARGEST_CAP

    def raise_after_a_cut(self) -> None:
        self.tokens = min(2 * self.tokens, self._largest)

    def lower_after(self, failure: Failure, sent: int) -> bool:
        """Lower the cap if the refusal says that a smaller one may pass, and say whether it did."""
        smallest = SMALLEST_USEFUL_CAP
        if failure.cause is Cause.BUSY and failure.status == 413 and not self._chosen:
            smallest = _SMALLEST_CAP_FOR_A_RATE_LIMIT  # Tokens per minute can include the cap.
        elif failure.cause is not Cause.NO_ROOM_FOR_CAP and (
            failure.cause is not Cause.CAP_TOO_LARGE or self._chosen
        ):
            return False
        room = failure.room or 0
        # A refusal that gives no figure, or one that has not helped, is met by halving.
        lower = room if smallest <= room < sent else sent // 2
        if lower < smallest:
            return False
        self.tokens = self._largest = lower
        return True
