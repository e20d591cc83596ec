"""Taking secrets out of text and JSON before either is saved or shown."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote

from agentlab.contracts.canonical import sha256

REDACTED = "[REDACTED]"

PATTERNS: Mapping[str, re.Pattern[str]] = {
    # The look-ahead spares prose ("bearer token is missing") and challenges ("Bearer realm=").
    "bearerToken": re.compile(
        r"\bbearer[ \t]+(?!tokens?(?![\w~+/=-]|\.\w)|realm=|error=)([\w.~+/=-]+)", re.IGNORECASE
    ),
    "urlPassword": re.compile(r'://[^\s/:"]*:([^\s/"]+)@'),
}
"""The group that matches is the part to hide."""

_URL_CUT_SHORT = re.compile(r'://[^\s/:"]*:([^\s/"@]+)\Z')

_Span = tuple[int, int, str]


class Redactor:
    """Replaces known secrets, their SHA-256 hashes and whatever matches a pattern.

    All that a user's `own` pattern matches is hidden, whatever groups it has.
    `counts` holds the replacements so far, by kind. Redacted text is not counted again.
    """

    def __init__(
        self,
        secrets: Iterable[str] = (),
        patterns: Mapping[str, re.Pattern[str]] = PATTERNS,
        own: Iterable[re.Pattern[str]] = (),
    ) -> None:
        self.counts: Counter[str] = Counter()
        self._patterns, self._own = patterns, tuple(own)
        self._known: dict[str, str] = {}
        for secret in filter(None, secrets):
            raw = secret.encode(errors="surrogatepass")
            for spelling in (secret, quote(raw, safe=""), json.dumps(secret)[1:-1]):
                self._known[spelling] = "secret"
            self._known[sha256(raw)] = self._known[sha256(raw).upper()] = "secretHash"

    def text(self, text: str, *, cut: bool = False, after: str = "") -> str:
        """`cut` says that the text was truncated, so it may end with the first part of a secret.

        `after` is what was dropped from before it, in which a secret may have begun.
        """
        text = after + text
        spans = [*self._whole(text), *(self._cut_short(text) if cut else ())]
        pieces: list[str] = []
        done = len(after)
        # Overlapping finds become one replacement, so hiding one never leaves part of another.
        for start, end, kind in sorted(spans, key=lambda span: (span[0], -span[1])):
            if start >= done or start < done == len(after) < end:
                if text[start:end] == REDACTED:
                    continue
                pieces += [text[done:start], REDACTED]
                self.counts[kind] += 1
            done = max(done, end)
        return "".join([*pieces, text[done:]])

    def json(self, value: Any) -> Any:
        """A copy with every string redacted, keys included."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, list | tuple):
            return [self.json(item) for item in value]
        if not isinstance(value, dict):
            return value
        copy: dict[str, Any] = {}
        for key, item in value.items():
            name = self.json(key)
            if name in copy:
                name = f"{name} ({len(copy) + 1})"
            copy[name] = self.json(item)
        return copy

    def _whole(self, text: str) -> Iterator[_Span]:
        for known, kind in self._known.items():
            start = -1
            while (start := text.find(known, start + 1)) >= 0:
                yield start, start + len(known), kind
        for kind, pattern in self._patterns.items():
            for match in pattern.finditer(text):
                if match[group := match.lastindex or 0]:
                    yield *match.span(group), kind
        for pattern in self._own:
            yield from ((*match.span(), "custom") for match in pattern.finditer(text) if match[0])

    def _cut_short(self, text: str) -> Iterator[_Span]:
        for known, kind in self._known.items():
            for length in range(1, len(known)):
                if text.endswith(known[:length]):
                    yield len(text) - length, len(text), kind
        if match := _URL_CUT_SHORT.search(text):
            yield *match.span(1), "urlPassword"
