"""JSON Schemas of the messages, for clients in other languages."""

from typing import Any

import msgspec

from ulara.schemas.limits import Limits
from ulara.schemas.message_types import message_type
from ulara.schemas.messages import Alert, DeadLetter, Fused


def json_schema(limits: Limits) -> dict[str, Any]:
    """Return a schema that a request must fit, with the other messages among its `$defs`."""
    kinds = (message_type(limits), Fused, Alert, DeadLetter)
    (request, *_), definitions = msgspec.json.schema_components(kinds)
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, **request, "$defs": definitions}
