"""Settings of the core: how streams are joined, learned and fused."""

from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, Field, ValidationError, model_validator

from ulara.schemas.errors import SettingsError
from ulara.schemas.feedback import FeedbackSettings
from ulara.schemas.fields import Fields, names_for
from ulara.schemas.limits import Limits
from ulara.schemas.messages import LARGEST_RANK

DEFAULT_METHOD = "ulara-robust"
DAY = 86_400

# With the bound, no score can overflow.
_Weight = Annotated[float, Field(ge=0, le=1e15)]
_Model = TypeVar("_Model", bound=BaseModel)


class StreamSettings(BaseModel):
    """What may differ from one stream to another."""

    model_config = Limits.model_config

    method: str = Field(
        DEFAULT_METHOD,
        description="The fusion method, with any options, such as `rrf` or `rrf:k=20`.",
    )
    top: int | None = Field(
        None, ge=1, le=2**31, description="How many items a fused ranking has; all if unset."
    )
    explain: bool = Field(
        False, description="Add each ranker's rank and contribution to each item."
    )
    fixed_weights: dict[str, _Weight] = Field(
        {},
        description="Weights by ranker, for methods that take them. A ranker that is not named "
        "gets 1, and 0 leaves a ranker out.",
    )
    store_queries: bool = Field(
        True, description="Whether alerts and stored state may hold the text of queries."
    )
    on_degraded: Literal["protect", "alert"] = Field(
        "protect",
        description="Whether incidents change rankings, as by leaving out lists, or only alert.",
    )
    identity: Literal["exact", "url"] = Field(
        "exact", description="How ids are compared: exactly, or as spellings of a web address."
    )
    fields: dict[str, str | list[str] | dict[str, str | list[str]]] = Field(
        {},
        description="The names of the items' `id`, `score`, `distance` and `text` fields. One "
        "ranker's own go under its name. The `id` may be a list of fields.",
    )
    theta: int | None = Field(
        None,
        ge=1,
        description="The paper's θ: how many rankers must return an item for it to count. If "
        "unset, half of them, and at least 2.",
    )
    learning_rate: float = Field(
        0.01, gt=0, description="How fast `ulara-exp` learns: the paper's λ, times κ²."
    )
    kappa: float | None = Field(
        None,
        ge=1,
        le=LARGEST_RANK,
        description="The paper's κ: the rank past which a list is cut, unless it gives a `depth`.",
    )
    kappas: dict[str, float] = Field({}, description="Single rankers' κ, in place of `kappa`.")

    @model_validator(mode="after")
    def _kappas_are_ranks(self) -> Self:
        if not all(1 <= kappa <= LARGEST_RANK for kappa in self.kappas.values()):
            raise ValueError(f"each of kappas must be from 1 to {LARGEST_RANK:.0f}")
        return self

    @model_validator(mode="after")
    def _fields_have_roles(self) -> Self:
        for ranker in self.fields:
            names_for(ranker, self.fields)
        return self


class Settings(StreamSettings, FeedbackSettings, Limits):
    """Limits, the settings that all streams share, and each stream's departures from them."""

    join_deadline_ms: float = Field(
        500, gt=0, description="How long a split request waits for its lists."
    )
    retention_days: float = Field(
        30,
        gt=0,
        le=36_500,
        description="How long the text of a query or a context is kept, in the state and in new "
        "topics. What was learned from it stays.",
    )
    streams: dict[str, StreamSettings] = Field(
        {}, description="By stream, its own values of the settings for fusion."
    )

    def of(self, stream: str) -> StreamSettings:
        """Return the settings in force for one stream."""
        own = self.streams.get(stream)
        return self if own is None else self.model_copy(update=own.model_dump(exclude_unset=True))

    @property
    def explains_any_stream(self) -> bool:
        """Whether some stream's answers have explanations that their requests did not ask for."""
        return any(own.explain for own in (self, *self.streams.values()))

    def fields_of(self, stream: str) -> Fields:
        """Return the field names in force for one stream."""
        own = self.streams.get(stream) if isinstance(stream, str) else None
        return own.fields if own and "fields" in own.model_fields_set else self.fields

    def value_of(self, stream: str, setting: str) -> Any:
        """Return one setting as it is in force for one stream. Unlike `of`, it copies nothing."""
        own = self.streams.get(stream)
        return getattr(own if own and setting in own.model_fields_set else self, setting)

    @property
    def stores_all_queries(self) -> bool:
        """Whether no stream has `store_queries` off."""
        return all(own.store_queries for own in (self, *self.streams.values()))

    def stores_queries(self, stream: str) -> bool:
        """Whether the text of one stream's queries may be stored."""
        own = self.streams.get(stream)
        return (own if own and "store_queries" in own.model_fields_set else self).store_queries


def checked(model: type[_Model], /, **values: Any) -> _Model:
    """Build settings, or say in one line what is wrong. Values may be secret, so none is shown."""
    try:
        return model(**values)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "settings"
        cause = "there is no such setting" if first["type"] == "extra_forbidden" else first["msg"]
        raise SettingsError(f"{place}: {cause.removeprefix('Value error, ')}") from None
