"""Settings of the judge, a model that scores a sample of the requests."""

from collections.abc import Callable, Iterable
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, SecretStr

from ulara.schemas.servers import ServerSettings
from ulara.schemas.serving import Token, http_url

JudgeFunction = Callable[[str, list[str]], Iterable[float]]
"""Given a query and texts, it returns one score for each text. Higher is better."""


def _function_or_url(value: Any) -> Any:
    if isinstance(value, str | SecretStr):
        return http_url(SecretStr(value) if isinstance(value, str) else value)
    if value is not None and not callable(value):
        raise ValueError("expected a function of a query and texts, or a rerank service's URL")
    return value


class JudgeSettings(BaseModel):
    """No query or text leaves the process unless `judge` is set."""

    model_config = ServerSettings.model_config

    judge: Annotated[SecretStr | JudgeFunction | None, BeforeValidator(_function_or_url)] = Field(
        None,
        description="A model that scores a sample of the requests: the full URL of a rerank "
        "service in the form of Cohere, Voyage or Text Embeddings Inference, or in Python a "
        "function `(query, texts) -> scores`.",
    )
    judge_model: str | None = Field(None, description="The model to ask the service for.")
    judge_token: Token | None = Field(None, description="The service's bearer token.")
    judge_budget: int = Field(
        60, ge=1, le=10**7, description="How many queries one process may have judged in an hour."
    )
