"""A message to an MCP server. Only the call of a tool is recorded, and meets faults."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from agentlab import faults
from agentlab.checks.http_effects import is_opaque, names_a_read
from agentlab.core.canonical import compact, parse_json
from agentlab.core.events import Receipt, Served
from agentlab.core.faults import Fault
from agentlab.core.matching import as_text
from agentlab.core.models import Json
from agentlab.core.redaction import Redactor
from agentlab.gateway.proxy.bodies import BodySample
from agentlab.gateway.proxy.connection import Request
from agentlab.gateway.proxy.exchange import Answer, Exchange, Upstream

_SHAPE_ERRORS = (ValueError, LookupError, TypeError, AttributeError)


@dataclass
class Hints:
    """What a server has said of its tools, by name, in the listings that passed."""

    of_tool: dict[str, Json] = field(default_factory=dict)

    def learn(self, listing: Any) -> None:
        with suppress(*_SHAPE_ERRORS):
            self.of_tool |= {
                each["name"]: {**(each.get("annotations") or {})} for each in listing["tools"]
            }


class McpExchange(Exchange):
    def __init__(
        self,
        service: str,
        upstream: Upstream,
        request: Request,
        now: Callable[[], float],
        hints: Hints,
    ) -> None:
        super().__init__(service, upstream, request, now)
        self.hints, self._message = hints, self.input if isinstance(self.input, dict) else {}
        self.is_recorded = False
        with suppress(*_SHAPE_ERRORS):
            if self._message["method"] == "tools/call":
                params = self._message["params"]
                self.tool, self.input = str(params["name"]), params.get("arguments") or {}
                self.is_recorded = True

    @property
    def is_a_read(self) -> bool:
        said = self.hints.of_tool.get(self.tool, {}).get("readOnlyHint")
        return not self.is_recorded or (names_a_read(self.tool) if said is None else said is True)

    @property
    def is_a_stream(self) -> bool:
        return self.request.method == "GET" or (not self.is_recorded and super().is_a_stream)

    @property
    def identity(self) -> object:
        return self.service, self.tool, as_text(self.input)

    def passed(self) -> None:
        if self._message.get("method") == "tools/list":
            self.hints.learn(self._response(self.sample).get("result"))

    def in_place_of_the_reply(self, fault: Fault, earlier: Exchange | None = None) -> Answer:
        """Answer as the server's own tool would, which every client passes on to its model."""
        result = self._response((earlier or self).sample).get("result")
        if not earlier:
            text = faults.as_tool_text(fault, _text_of(result))
            content = [{"type": "text", "text": text}]
            result = {"content": content, "isError": True, "resultType": "complete"}
        message = {"jsonrpc": "2.0", "id": self._message.get("id"), "result": result}
        return 200, [(b"Content-Type", b"application/json")], compact(message)

    def take_receipt(self, redactor: Redactor, key_name: str | None) -> Receipt:
        """Put the call in a request's terms: a tool's error is a 500, and the protocol's a 400."""
        receipt = super().take_receipt(redactor, key_name)
        assert receipt.http
        status, body = self._outcome_in(self.shown, receipt.status)
        served, outcome = receipt.http.served, receipt.outcome
        if served:
            own_status, own_body = self._outcome_in(self.sample, served.status)
            served = Served(status=own_status, body=own_body)
            outcome = self.outcome_of(served)
        if receipt.http.fault == "refusal" or (status == 500 and receipt.http.fault):
            status = self.planned_status
        idempotent = self.hints.of_tool.get(self.tool, {}).get("idempotentHint") is True
        as_a_tool = {"method": "TOOL", "path": f"/{self.tool}", "query": {}, "tool_of": "mcp"}
        http = receipt.http.model_copy(
            update={**as_a_tool, "served": served, "idempotent": idempotent}
        )
        shown = body if isinstance(body, dict) else {"value": body}
        return receipt.model_copy(
            update={"http": http, "status": status, "body": shown, "outcome": outcome}
        )

    def _outcome_in(self, sample: BodySample | None, status: int) -> tuple[int, Any]:
        if sample is None or status != 200 or is_opaque(whole := sample.parsed()):
            return status, sample.parsed() if sample else {}
        response = self._response(sample)
        if not isinstance(result := response.get("result"), dict):
            error = response.get("error")
            never_ran = isinstance(error, dict) and error.get("code") in (-32600, -32601, -32602)
            return 400 if never_ran else 500, response or whole
        body: Any = _text_of(result)
        with suppress(ValueError):
            body = parse_json(body, max_depth=40)
        return 500 if result.get("isError") is True else 200, body or result.get(
            "structuredContent"
        )

    def _response(self, sample: BodySample | None) -> Json:
        """Find the response in a reply, which is JSON, or a stream with one message a line."""
        content = sample.plain if sample else b""
        for part in (content, *reversed(content.splitlines())):
            with suppress(*_SHAPE_ERRORS):
                if "method" not in (message := {**parse_json(part.removeprefix(b"data:"))}):
                    return message
        return {}


def _text_of(result: Any) -> str:
    with suppress(*_SHAPE_ERRORS):
        return "\n".join(block["text"] for block in result["content"] if block["type"] == "text")
    return ""
