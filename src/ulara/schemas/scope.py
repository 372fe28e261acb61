"""Some of a ranker's lists: those of one version, of one segment of the requests, or of both."""

from collections.abc import Mapping
from typing import Any, Self

from msgspec import Struct

from ulara.schemas.context import checked_context
from ulara.schemas.errors import InvalidMessageError, SettingsError
from ulara.schemas.hiding import segment_tag
from ulara.schemas.messages import Name
from ulara.schemas.versions import checked_version

Segment = str | Mapping[str, Any]
"""One field of a context with its value, as `{"locale": "de"}` or as `"locale=de"`."""


class Scope(Struct, frozen=True, omit_defaults=True):
    """A ranker's lists, or only those with this `version`, or in this `segment`, as `locale=de`."""

    ranker: Name
    version: str | None = None
    segment: str | None = None

    @classmethod
    def checked(cls, ranker: str, version: Any, segment: Segment | None) -> Self:
        """Spell a caller's version and segment as requests do, or raise `SettingsError`.

        >>> Scope.checked("dense", 2, {"safe": True})
        Scope(ranker='dense', version='2', segment='safe=true')
        """
        try:
            text = checked_version(version)
        except ValueError as error:
            raise SettingsError(f"version: {error}") from None
        if text is None and version is not None:
            raise SettingsError("version: it is empty; leave it out to mean every version")
        return cls(ranker, text, None if segment is None else _segment_text(segment))

    @property
    def limits(self) -> str:
        """Words that say which of the ranker's lists are meant, such as `in locale=de`."""
        version = self.version and f"as version {self.version}"
        return " ".join(filter(None, (version, self.segment and f"in {self.segment}")))


def segment_hash(segment: str) -> int:
    """Return the number that stands for a segment in the monitor's rows, hidden or not."""
    return segment_tag(segment) % 2**32 or 1


def _segment_text(segment: Segment) -> str:
    if isinstance(segment, str) and "=" in segment:
        segment = dict([segment.split("=", 1)])
    if isinstance(segment, Mapping) and len(segment) == 1:
        try:
            if context := checked_context(segment):
                return "=".join(context.popitem())
        except InvalidMessageError as error:
            raise SettingsError(f"segment: {error}") from None
    raise SettingsError(
        f"segment: expected one field of the context with its value, as in locale=de, "
        f"and not {segment!r:.80}"
    )
