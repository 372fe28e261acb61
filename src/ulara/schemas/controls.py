"""What an operator has decided for a stream."""

from typing import Annotated

from msgspec import Meta, Struct

from ulara.schemas.messages import Name

Share = Annotated[float, Meta(ge=0, le=1)]


class Control(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Overrides of what was learned. Learning goes on underneath them.

    Pins and caps are shares of the stream's total weight. `revision` rises with every change.
    """

    method: str | None = None
    pinned: dict[Name, Share] = {}
    capped: dict[Name, Share] = {}
    muted: frozenset[Name] = frozenset()
    frozen: dict[Name, Share] | None = None
    revision: int = 0
