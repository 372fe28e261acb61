"""A ranker's version, which says which of its deployments answered."""

from collections.abc import Collection, Mapping
from numbers import Real
from typing import Any
from zlib import crc32

from msgspec.structs import replace

from ulara.schemas.errors import InvalidMessageError, check_rankers
from ulara.schemas.messages import LONGEST_NAME, Ranking

Versions = Mapping[str, str | int | None]


def version_hash(version: str | None) -> int:
    """Return the number that the parsing kernel gives a list of this version, or 0 for none."""
    return crc32(version.encode()) or 1 if version else 0


def checked_version(version: Any) -> str | None:
    """Return a version as text, or None if it is empty. Raises `ValueError` if it is unusable."""
    if isinstance(version, Real) and not isinstance(version, bool):
        return str(version)
    if version is None or (isinstance(version, str) and len(version) <= LONGEST_NAME):
        return version.encode().decode() if version else None
    raise ValueError(f"a version must be a number, or text of up to {LONGEST_NAME} characters")


def set_versions(rankings: list[Ranking], versions: Versions, others: Collection[str] = ()) -> None:
    """Put copies that have these versions in the list. `others` are rankers that come later."""
    if type(versions) is not dict and not isinstance(versions, Mapping):
        raise InvalidMessageError("`versions` must map rankers to versions, as in {'dense': 'v2'}")
    found = 0
    for place, ranking in enumerate(rankings):
        if (version := versions.get(ranking.ranker)) is not None:
            try:
                rankings[place] = replace(ranking, version=checked_version(version))
            except ValueError as error:
                raise InvalidMessageError(f"ranker {ranking.ranker!r:.260}: {error}") from None
            found += 1
    if found < len(versions):
        check_rankers("versions", versions, [*(each.ranker for each in rankings), *others])
