"""Where Kafka and Redis are, and how to talk to them."""

from pydantic import BaseModel, Field

from ulara.schemas.limits import Limits


class ServerSettings(BaseModel):
    """Settings of everything that touches a server."""

    model_config = Limits.model_config

    kafka: str | None = Field(None, description="Bootstrap servers, as host:port,host:port.")
    redis: str | None = Field(None, description="A Redis URL.")
    prefix: str = Field("ulara", description="Begins the name of every topic, group and key.")
