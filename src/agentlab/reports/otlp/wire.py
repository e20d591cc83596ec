"""Spans as OTLP's protobuf. Only this module needs the `otel` extra.

No tracer or exporter is made: those read OTEL_* variables, by which they would sample spans, cut
long values and add the machine's details.
"""

from collections.abc import Sequence
from typing import Any

from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

from agentlab.core.canonical import sha256
from agentlab.core.instants import nanoseconds
from agentlab.reports.otlp.spans import Attributes, Span, sendable

BATCH_BYTES = 2 << 20
_RESOURCE = Resource({"service.name": "agentlab"})
_SCOPE = InstrumentationScope("agentlab")


def trace_id(run_id: str) -> str:
    return sha256(run_id.encode())[:32]


def requests_for(run_id: str, spans: Sequence[Span]) -> list[bytes]:
    """Encode spans as requests that fit receivers' size limits. No span is divided."""
    batches: list[list[ReadableSpan]] = []
    room = 0
    for span in spans:
        readable = _readable(run_id, span)
        size = encode_spans([readable]).ByteSize()
        if size > room:
            batches.append([])
            room = BATCH_BYTES
        batches[-1].append(readable)
        room -= size
    return [encode_spans(batch).SerializeToString() for batch in batches]


def read_reply(body: bytes) -> tuple[int, str] | None:
    """Read how many spans were rejected, and why. Return None if it is not an OTLP reply."""
    try:
        partial = ExportTraceServiceResponse.FromString(body).partial_success
    except DecodeError:
        return None
    return partial.rejected_spans, partial.error_message


def _readable(run_id: str, span: Span) -> ReadableSpan:
    if span.error is not None:
        status = Status(StatusCode.ERROR, sendable(span.error))
    else:
        status = Status(StatusCode.OK if span.settled else StatusCode.UNSET)
    return ReadableSpan(
        name=sendable(span.name),
        context=_context(run_id, span.key),
        parent=_context(run_id, span.parent) if span.parent else None,
        resource=_RESOURCE,
        attributes=_known(span.attributes),
        events=[
            Event(each.name, _known(each.attributes), nanoseconds(each.at)) for each in span.events
        ],
        kind=SpanKind.CLIENT if span.remote else SpanKind.INTERNAL,
        status=status,
        start_time=nanoseconds(span.start),
        end_time=nanoseconds(span.end),
        instrumentation_scope=_SCOPE,
    )


def _context(run_id: str, key: str) -> SpanContext:
    span_id = sha256(f"{run_id} {key}".encode())[:16]
    sampled = TraceFlags(TraceFlags.SAMPLED)
    return SpanContext(int(trace_id(run_id), 16), int(span_id, 16), False, sampled)


def _known(attributes: Attributes) -> dict[str, Any]:
    return {name: _value(value) for name, value in attributes.items() if value is not None}


def _value(value: Any) -> Any:
    if isinstance(value, list):
        return [_value(each) for each in value]
    # The encoder would drop a number that is too large, such as a server's absurd token count.
    if isinstance(value, int) and abs(value) >= 1 << 63:
        return str(value)
    return sendable(value) if isinstance(value, str) else value
