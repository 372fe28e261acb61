"""Sizes past which input is refused."""

from pydantic import BaseModel, ConfigDict, Field

LONGEST_CHARACTER = 4
"""The limits are in bytes of UTF-8, of which a character takes at most this many."""


class Limits(BaseModel):
    """Bounds on one message, and on what a process keeps."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    max_rankers: int = Field(
        256,
        ge=1,
        description="The most rankers in a request, past which it is refused, and in a stream, "
        "past which the least used is forgotten.",
    )
    max_items: int = Field(
        10_000,
        ge=1,
        description="The most items in a list, past which it is dropped, and the most labels in "
        "feedback, past which it is refused.",
    )
    max_id_bytes: int = Field(
        2048,
        ge=1,
        description="The longest id. An item with a longer one is dropped, and a request or "
        "feedback is refused.",
    )
    max_message_bytes: int = Field(
        16 * 2**20, ge=1024, description="The largest message that is accepted, uncompressed."
    )
    max_answer_bytes: int = Field(
        32 * 2**20,
        ge=1024,
        description="The largest fused message from a fuser or over HTTP, measured as "
        "MessagePack. A request that could pass it is refused.",
    )
    max_streams: int = Field(
        1000, ge=1, description="The most streams. Past it, the least used is forgotten."
    )
    max_ranker_pairs: int = Field(
        2**18,
        ge=1,
        description="A bound on the state: the sum over streams of their rankers squared. Past "
        "it, the least used name is forgotten.",
    )
    max_pending_bytes: int = Field(
        32 * 2**20,
        ge=1,
        description="The room for split requests that wait in one partition. Past it, the oldest "
        "is fused with the lists that it has.",
    )
    remembered_requests: int = Field(
        50_000,
        ge=1,
        description="How many recent requests a partition remembers, to leave out repeats.",
    )
