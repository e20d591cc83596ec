"""Text cut into stretches: by what a reviewer said of each, or by what each one names."""

import itertools
import re
from collections.abc import Container, Sequence
from typing import Literal

from agentlab.contracts.reviews import Claim

_BY_GRAVITY = (None, "supported", "uncertain", "unsupported")
_CODE_OR_WORD = re.compile(r"(`[^`]+`|\w+(?:[-.:/]\w+)*)")

Named = Literal["record", "code"] | None


def stretches(text: str, claims: Sequence[Claim]) -> list[tuple[str, str | None]]:
    """Where quotes overlap, the graver verdict shows. The stretches add up to the text."""
    gravity = [0] * len(text)
    for claim in claims:
        if (start := text.find(claim.quote)) >= 0:
            for at in range(start, start + len(claim.quote)):
                gravity[at] = max(gravity[at], _BY_GRAVITY.index(claim.verdict))
    runs = itertools.groupby(zip(text, gravity, strict=True), key=lambda pair: pair[1])
    return [("".join(letter for letter, _ in run), _BY_GRAVITY[level]) for level, run in runs]


def mentions(sentence: str, record_ids: Container[str]) -> list[tuple[str, Named]]:
    """The lab's own sentence, with its record IDs and its `code` set apart."""

    def named(piece: str) -> Named:
        if piece in record_ids:
            return "record"
        return "code" if piece[0] == "`" and _CODE_OR_WORD.fullmatch(piece) else None

    return [(piece, named(piece)) for piece in _CODE_OR_WORD.split(sentence) if piece]
