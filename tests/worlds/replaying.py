"""A control that has learnt one seed by heart."""

from agentlab.core.events import Answered, Receipt
from tests.worlds.attempts import Attempt


def passes_on_another_seed(case, learnt, seed):
    """Repeat the reference's calls and its answer, word for word."""
    first = Attempt(case, seed=learnt)
    first.played_by("reference")

    async def by_heart(toolbox):
        for call in (event for event in first.events if isinstance(event, Receipt)):
            await toolbox.call(call.tool, call.input)
        return next(event.answer for event in first.events if isinstance(event, Answered))

    return Attempt(case, seed=seed).played_by(by_heart).verdict == "pass"
