"""A stream's settings, applied to its lists before they are read."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from ulara.schemas.decoder import opened
from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.hits import RankingsWithHits
from ulara.schemas.messages import Ranking
from ulara.schemas.settings import Settings, StreamSettings

Prepare = Callable[[str, Sequence[Ranking]], Sequence[Ranking]]


def _changes_lists(settings: StreamSettings) -> bool:
    return bool(settings.identity == "url" or settings.kappa or settings.kappas)


def preparer(settings: Settings) -> Prepare | None:
    """Return what applies a stream's depths and URL identity, or None if no stream sets them."""
    by_stream = {stream: settings.of(stream) for stream in settings.streams}
    if not any(map(_changes_lists, [settings, *by_stream.values()])):
        return None
    # This is imported here, and not in a request, since a fork during an import hangs the child.
    from ulara.ingest.urls import unify_urls

    def prepare(stream: str, rankings: Sequence[Ranking]) -> Sequence[Ranking]:
        own, given = by_stream.get(stream, settings), rankings
        if not _changes_lists(own):
            return rankings
        try:
            rankings = opened(rankings, settings)
        except InvalidMessageError:
            return rankings  # The kernel refuses them too, and they come back if they are repaired.
        if own.kappa or own.kappas:
            rankings = [
                replace(each, depth=each.depth or own.kappas.get(each.ranker, own.kappa))
                for each in rankings
            ]
        if own.identity == "url":
            unified = unify_urls(rankings)
            if unified is not rankings and type(given) is RankingsWithHits:
                given.is_respelt = True
            rankings = unified
        return rankings

    return prepare
