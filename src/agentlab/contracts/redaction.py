"""Taking secrets out of text and JSON before either is saved or shown."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, Literal, TypeVar, get_origin
from urllib.parse import quote

from pydantic import BaseModel

from agentlab.contracts.canonical import sha256
from agentlab.contracts.secret_patterns import SECRET_FIELD, patterns_for

M = TypeVar("M", bound=BaseModel)

REDACTED = "[REDACTED]"

_URL_CUT_SHORT = re.compile(r'://[^\s/:"]*:([^\s/"@]+)\Z')
# A picture's bytes would match a pattern now and then, by chance.
_BASE64 = re.compile(r"[A-Za-z0-9+/]{2000,}+={0,2}")
_IDENTIFIERS = {"at", "code", "evaluators", "id", "name", "records_field", "sha256"}
"""Fields of the lab's own models by which things are looked up."""

_Span = tuple[int, int, str]


class Redactor:
    """Replaces known secrets, their SHA-256 hashes and whatever looks like a secret.

    With `patterns` off, only the known ones go.
    All that a user's `own` pattern matches is hidden, whatever groups it has.
    `counts` holds the replacements so far, by kind. Redacted text is not counted again.
    """

    def __init__(
        self,
        secrets: Iterable[str] = (),
        *,
        patterns: bool = True,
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
        if not (self._known or self._own or cut or (self._patterns and patterns_for(text))):
            return text[len(after) :]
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
            return type(value)(map(self.json, value))
        if not isinstance(value, dict):
            return value
        copy: dict[str, Any] = {}
        for key, item in value.items():
            name = self.json(key)
            if name in copy:
                name = f"{name} ({len(copy) + 1})"
            if self._patterns and _is_secret_field(key, item):
                self.counts["namedSecret"] += 1
                copy[name] = REDACTED
            else:
                copy[name] = self.json(item)
        return copy

    def model(self, value: M) -> M:
        """The model with its text and JSON redacted, or the same object if it holds no secret."""
        changed = {}
        for name, field in type(value).model_fields.items():
            if name not in _IDENTIFIERS and get_origin(field.annotation) is not Literal:
                part = getattr(value, name)
                if (redacted := self._part(part)) != part:
                    changed[name] = redacted
        return value.model_copy(update=changed) if changed else value

    def _part(self, part: Any) -> Any:
        if isinstance(part, BaseModel):
            return self.model(part)
        if isinstance(part, list | tuple):
            return type(part)(map(self._part, part))
        return self.json(part)

    def _whole(self, text: str) -> Iterator[_Span]:
        for known, kind in self._known.items():
            start = -1
            while (start := text.find(known, start + 1)) >= 0:
                yield start, start + len(known), kind
        searched = self._patterns and not _BASE64.fullmatch(text)
        for kind, pattern in patterns_for(text).items() if searched else ():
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


def _is_secret_field(key: object, value: object) -> bool:
    named = isinstance(key, str) and SECRET_FIELD.search(key[-40:])
    return bool(named) and isinstance(value, str) and value not in ("", REDACTED)
