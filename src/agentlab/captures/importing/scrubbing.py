"""Finding the lines of a log that may hold secrets, quickly enough for millions of them."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate

from agentlab.contracts.errors import BadInput
from agentlab.contracts.redaction import Redactor
from agentlab.contracts.secret_patterns import CUES


class Scrubber(Redactor):
    """A redactor for many lines at once. All that `own` patterns match is hidden."""

    def __init__(self, own: Sequence[str]) -> None:
        super().__init__(own=[_compiled(pattern) for pattern in own])

    def suspects(self, texts: Sequence[str]) -> Iterable[int]:
        """The positions of those that could hold a secret. Searching them as one is far quicker."""
        if self._own:
            return range(len(texts))
        lowered = [text.lower() for text in texts]
        whole, ends = "".join(lowered), list(accumulate(map(len, lowered)))
        found = set()
        for cue in CUES:
            at = -1
            while (at := whole.find(cue, at + 1)) >= 0:
                found.add(bisect_right(ends, at))
        return sorted(found)


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise BadInput(
            "invalid_input",
            f"A pattern to redact is not a regular expression: {error}.",
            "Put a backslash before any of ()[]*+? that is meant literally.",
        ) from None
