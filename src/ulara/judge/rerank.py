"""A client of rerank services: Cohere's form, which most serve, Voyage's, and that of TEI.

TEI is Hugging Face's Text Embeddings Inference. No service says beforehand how much it takes, so
the client learns its form and its limits from its refusals.
"""

import re
from dataclasses import dataclass, replace
from urllib.parse import unquote, urlsplit

import msgspec
from pydantic import SecretStr

from ulara.judge.refusals import reason_in, without_quotations
from ulara.schemas.codec import encode_json
from ulara.telemetry.posting import PostError, post

_TIMEOUT_SECONDS = 20
_MOST_BYTES = 2**22
"""Some services send the texts back, but even those answers are far smaller than this."""
_MOST_CHARACTERS, _LEAST_CHARACTERS = 4000, 100
_SHRINKING, _REGROWTH = 0.7, 1.01
"""The length grows back, so that one dense text does not shorten all later ones."""
_MAY_BE_MENDED = (400, 413, 422, 500)
"""llama.cpp answers a text that is too long with status 500."""
_WANTS_TEXTS = re.compile(r'missing field .?texts|"texts"\]')
_TOO_MANY = re.compile(
    r"maximum allowed batch|too many (doc|text)|number of doc|payload", re.IGNORECASE
)
_TOO_LONG = re.compile(r"tokens|too (large|long)|context (size|length)|characters", re.IGNORECASE)


class _Score(msgspec.Struct):
    index: int
    score: float


class _Result(msgspec.Struct):
    index: int
    score: float = msgspec.field(name="relevance_score")


class _Answer(msgspec.Struct):
    """Cohere's has `results`, and Voyage's has `data`. TEI's is a bare list of `_Score`."""

    results: list[_Result] = []
    data: list[_Result] = []


@dataclass(frozen=True)
class _Calling:
    """How to call a service."""

    is_tei: bool = False
    batch: int = 100
    characters: int = _MOST_CHARACTERS
    """The most that the query and one text may have together."""


class RerankService:
    """A judge function that asks a service."""

    def __init__(self, url: SecretStr, model: str | None, token: SecretStr | None) -> None:
        self._url, self._model, self._token = url, model, token
        self._calling = _Calling()

    def __call__(self, query: str, texts: list[str]) -> list[float]:
        """Return one score for each text, or raise `PostError`."""
        calling = self._calling
        scores: list[float] = []
        while len(scores) < len(texts):
            asked = query[: calling.characters // 2]
            room = calling.characters - len(asked)
            batch = [text[:room] for text in texts[len(scores) :][: calling.batch]]
            try:
                scores += self._ask(asked, batch, is_tei=calling.is_tei)
            except PostError as error:
                reason = reason_in(error.body)
                if not (mended := _mended(calling, error.status, reason, asked, batch)):
                    raise self._explained(error, reason, query, batch) from None
                calling = mended
        # Only what has worked is kept, since a refusal may have had another cause.
        longer = min(round(calling.characters * _REGROWTH), _MOST_CHARACTERS)
        self._calling = replace(calling, characters=longer)
        return scores

    def _ask(self, query: str, texts: list[str], *, is_tei: bool) -> list[float]:
        # All services score every text unless told otherwise, and Voyage has no `top_n`.
        asked = {"texts": texts, "truncate": True} if is_tei else {"documents": texts}
        named = {"model": self._model} if self._model else {}
        request = encode_json({"query": query, **asked, **named})
        body = post(self._url, request, _TIMEOUT_SECONDS, self._token, _MOST_BYTES)
        try:
            answer = msgspec.json.decode(body, type=_Answer | list[_Score])
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise PostError(f"the answer is not in the rerank API's form: {error}") from None
        results = answer if isinstance(answer, list) else answer.results or answer.data
        results.sort(key=lambda each: each.index)
        if [each.index for each in results] != list(range(len(texts))):
            raise PostError(f"the answer does not score each of the {len(texts)} texts once")
        return [each.score for each in results]

    def _explained(self, error: PostError, reason: str, query: str, texts: list[str]) -> PostError:
        url = urlsplit(self._url.get_secret_value())
        token = self._token.get_secret_value() if self._token else ""
        secrets = [query, token, unquote(url.password or ""), unquote(url.query)]
        reason = without_quotations(reason, filter(None, secrets), texts)
        cause = f"{error}: {reason}" if reason else str(error)
        return PostError(cause, error.status, error.retry_after)


def _mended(
    calling: _Calling, status: int | None, reason: str, query: str, texts: list[str]
) -> _Calling | None:
    """Return another way of calling that avoids this refusal, if there is one."""
    if status not in _MAY_BE_MENDED:
        return None
    if not calling.is_tei and _WANTS_TEXTS.search(reason):
        return replace(calling, is_tei=True)
    is_too_long = bool(_TOO_LONG.search(reason))
    if len(texts) > 1 and (_TOO_MANY.search(reason) or (status == 413 and not is_too_long)):
        return replace(calling, batch=(len(texts) + 1) // 2)
    shorter = int(_SHRINKING * (len(query) + max(map(len, texts))))
    if (is_too_long or status == 413) and shorter >= _LEAST_CHARACTERS:
        return replace(calling, characters=shorter)
    return None
