"""The way from pydantic-ai to the transport that skips an SDK's own handling of a request.

pydantic-ai writes each body and reads each reply. Between them an SDK would walk the whole
conversation by its type hints and encode it slowly, for a fifth of an episode's CPU.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from agentlab.llm.providers import Wire
from agentlab.llm.transport import MendingTransport

_TRANSPORT: ContextVar[MendingTransport] = ContextVar("transport")


@contextmanager
def carried_by(transport: MendingTransport) -> Iterator[None]:
    before = _TRANSPORT.set(transport)
    try:
        yield
    finally:
        _TRANSPORT.reset(before)


@dataclass(frozen=True)
class Shortcut:
    """Stands in for the `create` of an SDK's resource."""

    wire: Wire
    path: str
    reply: type[BaseModel]
    headers: Mapping[str, object]
    blanks: tuple[type, ...]
    """The SDK's marks for what is left out."""

    async def __call__(
        self,
        *,
        extra_headers: Mapping[str, object] | None = None,
        extra_body: Mapping[str, object] | None = None,
        betas: list[str] | None = None,
        timeout: object = None,  # The transport keeps the time.
        **fields: object,
    ) -> BaseModel:
        headers = {**self.headers, "anthropic-beta": betas and ",".join(betas)}
        headers |= extra_headers or {}
        offered = {name.lower(): text for name, text in headers.items() if isinstance(text, str)}
        given = {**fields, **(extra_body or {})}
        body = {name: value for name, value in given.items() if not isinstance(value, self.blanks)}
        transport = _TRANSPORT.get()
        content = self._encode(transport.prepare(body))
        return self.reply.model_construct(**await transport.post(self.path, offered, content))

    def _encode(self, body: object) -> bytes:
        return json.dumps(self._plain(body), allow_nan=False).encode()

    def _plain(self, value: Any) -> Any:
        if isinstance(value, BaseModel):
            return value.model_dump(mode="json", by_alias=True, exclude_unset=True)
        if isinstance(value, Mapping):
            return {k: self._plain(v) for k, v in value.items() if not isinstance(v, self.blanks)}
        if isinstance(value, Iterable) and not isinstance(value, str | bytes):
            return [self._plain(item) for item in value]
        return value
