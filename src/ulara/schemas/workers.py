"""Settings of the learner and the fuser."""

from typing import Literal

from pydantic import BaseModel, Field

from ulara.schemas.limits import Limits


class WorkerSettings(BaseModel):
    """How a worker writes, and how it behaves in its consumer group."""

    model_config = Limits.model_config

    exactly_once: bool = Field(
        False, description="Write fused messages in Kafka transactions, so that none is repeated."
    )
    output_format: Literal["msgpack", "json"] = Field(
        "msgpack", description="The encoding of fused messages, alerts and dead letters."
    )
    session_timeout_ms: int = Field(
        8000,
        ge=1000,
        le=300_000,
        description="How long a silent worker keeps its partitions. By default, brokers refuse "
        "less than 6000.",
    )
