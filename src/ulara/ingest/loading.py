"""Reading messages' lists into a batch, whatever form they came in."""

from collections.abc import Sequence

from ulara.fusion.batch import NO_MAPS, Batch, Requests
from ulara.fusion.hits import own_items
from ulara.ingest.preparation import preparer
from ulara.schemas.codec import encode
from ulara.schemas.counts import OutcomeCounts
from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.messages import Message
from ulara.schemas.options import check_collapse, checked_weights
from ulara.schemas.repair import repair
from ulara.schemas.settings import Settings


class Loader:
    """Gives requests to the parsing kernel, which reads all the usual ones as they are.

    A message that the kernel refuses is repaired in place and read again. From then on its
    `rankings` are plain ids with any hits attached, so nothing is repaired or counted twice.
    """

    def __init__(self, settings: Settings, counts: OutcomeCounts | None) -> None:
        """What repairs leave out is added to `counts`, if they are given."""
        self._settings, self._counts, self._is_for_parts = settings, counts, False
        self.prepare_as(settings)

    @classmethod
    def for_parts(cls, settings: Settings) -> "Loader":
        """Return one that only checks lists. A split request is prepared once it is whole."""
        loader = cls(settings, None)
        loader._prepare, loader._is_for_parts = None, True
        return loader

    def prepare_as(self, settings: Settings) -> None:
        """From now on, apply the depths and the URL identity of these settings."""
        self._prepare = preparer(settings)
        by_url = any(each.identity == "url" for each in (settings, *settings.streams.values()))
        fields = self._settings.fields
        # The kernel takes one set of names for a whole batch, and cannot compare URLs.
        is_one_set = all(
            self._settings.fields_of(each) == fields for each in self._settings.streams
        )
        self._fields = encode(fields) if is_one_set and not by_url else NO_MAPS

    def one(self, batch: Batch, message: Message) -> Requests:
        """Read a single request, or raise `InvalidMessageError`."""
        prepare, stream = self._prepare, message.stream
        try:
            rankings = prepare(stream, message.rankings) if prepare else message.rankings
            request = batch.one(rankings, self._fields)
        except InvalidMessageError:
            repair(message, self._settings, self._counts)
            request = batch.one(prepare(stream, message.rankings) if prepare else message.rankings)
        if message.weights is not None or message.collapse is not None:
            _check_options(request, message)
        return request

    def many(self, batch: Batch, messages: Sequence[Message]) -> dict[int, str]:
        """Read requests. Returns the cause for each unusable one, by its position."""
        try:
            refused = list(self._load(batch, messages, {}))
        except InvalidMessageError:
            # One value that cannot be encoded fails the whole batch, and then all are repaired.
            refused = list(range(len(messages)))
        causes = {}
        for position in refused:
            try:
                repair(messages[position], self._settings, self._counts)
            except InvalidMessageError as error:
                causes[position] = str(error)
        if refused:
            causes = self._load(batch, messages, causes) | causes
        for position, message in enumerate(() if self._is_for_parts else messages):
            if (message.weights or message.collapse) and position not in causes:
                try:
                    _check_options(Requests(batch, position, position + 1), message)
                except InvalidMessageError as error:
                    causes[position] = str(error)
        return causes

    def _load(
        self, batch: Batch, messages: Sequence[Message], left_out: dict[int, str]
    ) -> dict[int, str]:
        prepare = self._prepare
        requests = [prepare(m.stream, m.rankings) if prepare else m.rankings for m in messages]
        for position in left_out:
            requests[position] = ()
        return batch.load(requests, self._fields)


def _check_options(request: Requests, message: Message) -> None:
    """Only a whole request's lists tell whether its `weights` and `collapse` can be used."""
    if message.weights is not None:
        message.weights = checked_weights(message.weights, request.rankers)
    if message.collapse is not None:
        # The first items nearly always have the field, so the others are seldom decoded.
        try:
            check_collapse(message.collapse, own_items(request, message, 1))
        except InvalidMessageError:
            has_results = request.lengths.any()
            check_collapse(message.collapse, own_items(request, message) if has_results else None)
