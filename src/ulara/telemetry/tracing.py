"""An OpenTelemetry span for each fusion, in an application that has loaded the SDK.

A span holds names and counts, but never a query, a context, an item or an error's text.
"""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

from ulara.schemas.messages import Fused, Message

SDK = "opentelemetry.sdk.trace"
"""Other libraries import the API whether or not anything traces, so this module is the sign."""


@cache
def _api() -> tuple[Any, Any]:
    """The SDK has imported the API already, so no request waits for an import."""
    trace: Any = import_module("opentelemetry.trace")
    return trace.get_tracer("ulara"), trace.StatusCode.ERROR


def traced(fuse: Callable[[Message, Any], Fused], message: Message, render: Any) -> Fused:
    """Return `fuse(message, render)`, within a span."""
    tracer, error_status = _api()
    span = tracer.start_span("ulara.fuse")
    try:
        fused = fuse(message, render)
        if span.is_recording():
            span.set_attributes(
                {
                    "ulara.stream": fused.stream,
                    "ulara.request_id": fused.request_id,
                    "ulara.method": fused.method,
                    "ulara.weights_version": fused.weights_version,
                    "ulara.rankers": [ranking.ranker for ranking in message.rankings],
                    "ulara.missing": fused.missing,
                    "ulara.left_out": fused.left_out or [],
                    "ulara.items": len(fused.items),
                }
            )
        return fused
    except Exception as error:
        span.set_attribute("error.type", type(error).__name__)
        span.set_status(error_status)
        raise
    finally:
        span.end()
