"""An answer's text cut into stretches, by what a reviewer said of each."""

import itertools
from collections.abc import Sequence

from agentlab.contracts.reviews import Claim

_BY_GRAVITY = (None, "supported", "uncertain", "unsupported")


def stretches(text: str, claims: Sequence[Claim]) -> list[tuple[str, str | None]]:
    """Where quotes overlap, the graver verdict shows. The stretches add up to the text."""
    gravity = [0] * len(text)
    for claim in claims:
        if (start := text.find(claim.quote)) >= 0:
            for at in range(start, start + len(claim.quote)):
                gravity[at] = max(gravity[at], _BY_GRAVITY.index(claim.verdict))
    runs = itertools.groupby(zip(text, gravity, strict=True), key=lambda pair: pair[1])
    return [("".join(letter for letter, _ in run), _BY_GRAVITY[level]) for level, run in runs]
