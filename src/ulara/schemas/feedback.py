"""Settings of learning from judgments and clicks."""

from typing import Literal

from pydantic import BaseModel, Field

from ulara.schemas.limits import Limits

Base = Literal["unsupervised", "logistic", "perceptron", "ranksvm", "listnet"]
Remedy = Literal["none", "sigmoid", "cut-off"]


class FeedbackSettings(BaseModel):
    """How labels are fitted, and how much is kept for them."""

    model_config = Limits.model_config

    feedback_base: Base = Field("logistic", description="The linear ranker fitted to labels.")
    feedback_remedy: Remedy = Field("none", description="A second stage, against wrong labels.")
    max_feedback_bytes: int = Field(
        32 * 2**20,
        ge=1,
        description="A partition's bytes of recent requests, and again of labelled ones.",
    )
