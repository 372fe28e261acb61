"""A client of the rerank API in Cohere's form, which vLLM and others also serve."""

from dataclasses import dataclass

import msgspec
from pydantic import SecretStr

from ulara.schemas.codec import encode_json
from ulara.telemetry.posting import PostError, post

_TIMEOUT_SECONDS = 20
_MOST_BYTES = 2**22
"""Some services send the texts back, but even those answers are far smaller than this."""


class _Result(msgspec.Struct):
    index: int
    relevance_score: float


class _Answer(msgspec.Struct):
    results: list[_Result]


@dataclass(frozen=True)
class RerankService:
    """A judge function that asks a service."""

    url: SecretStr
    model: str | None
    token: SecretStr | None

    def __call__(self, query: str, texts: list[str]) -> list[float]:
        """One score for each text, or a `PostError`."""
        asked = {"query": query, "documents": texts, "top_n": len(texts)}
        named = {"model": self.model} if self.model else {}
        body = post(self.url, encode_json(asked | named), _TIMEOUT_SECONDS, self.token, _MOST_BYTES)
        try:
            results = msgspec.json.decode(body, type=_Answer).results
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise PostError(f"the answer is not in the rerank API's form: {error}") from None
        results.sort(key=lambda each: each.index)
        if [each.index for each in results] != list(range(len(texts))):
            raise PostError(f"the answer does not score each of the {len(texts)} texts once")
        return [each.relevance_score for each in results]
