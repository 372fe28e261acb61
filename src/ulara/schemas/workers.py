"""Settings of the learner and the fuser."""

from typing import Literal

from pydantic import BaseModel, Field

from ulara.schemas.limits import Limits


class WorkerSettings(BaseModel):
    """How a worker writes, and how it behaves in its consumer group."""

    model_config = Limits.model_config

    exactly_once: bool = Field(False, description="Write fused messages in Kafka transactions.")
    output_format: Literal["msgpack", "json"] = Field(
        "msgpack", description="Of the fused, alert and dead-letter topics."
    )
    session_timeout_ms: int = Field(
        8000,
        ge=1000,
        le=300_000,
        description="Silence after which a worker loses its partitions. Brokers want 6000 or more.",
    )
