"""Sizes past which input is refused."""

from pydantic import BaseModel, ConfigDict, Field


class Limits(BaseModel):
    """Bounds on one message, and on what a process keeps."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    max_rankers: int = Field(256, ge=1, description="Rankers in a request, and in a stream.")
    max_items: int = Field(10_000, ge=1, description="Items in one list.")
    max_id_bytes: int = Field(2048, ge=1, description="Bytes in an item's or a request's id.")
    max_message_bytes: int = Field(16 * 2**20, ge=1024, description="Bytes in a message.")
    max_answer_bytes: int = Field(
        32 * 2**20, ge=1024, description="Bytes in a fused message from a fuser or over HTTP."
    )
    max_streams: int = Field(1000, ge=1, description="Streams whose weights are kept.")
    max_ranker_pairs: int = Field(
        2**18, ge=1, description="The sum over streams of rankers squared, which sizes the state."
    )
    max_pending_bytes: int = Field(
        32 * 2**20, ge=1, description="Bytes of unfinished joins held for one partition."
    )
    remembered_requests: int = Field(
        50_000, ge=1, description="Recent requests by which a partition recognises repeats."
    )
