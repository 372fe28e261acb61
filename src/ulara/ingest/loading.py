"""Reading messages' lists into a batch, whatever form they came in."""

from collections.abc import Sequence

from ulara.fusion.batch import Batch, Requests
from ulara.ingest.preparation import preparer
from ulara.schemas.counts import Counts
from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.messages import Message
from ulara.schemas.repair import count_losses, repaired
from ulara.schemas.settings import Settings


class Loader:
    """Tries the parsing kernel first, so that requests of plain, valid ids pay for nothing else.

    A message that the kernel refuses is repaired in place and read again. From then on its
    `rankings` are plain ids with any hits attached, so nothing is repaired or counted twice.
    """

    def __init__(self, settings: Settings, counts: Counts | None) -> None:
        """What repairs leave out is added to `counts`, if they are given."""
        self._settings, self._counts = settings, counts
        self._prepare = preparer(settings)

    @classmethod
    def for_parts(cls, settings: Settings) -> "Loader":
        """Return one that only checks lists. A split request is prepared once it is whole."""
        loader = cls(settings, None)
        loader._prepare = None
        return loader

    def prepare_as(self, settings: Settings) -> None:
        """From now on, apply the depths and the URL identity of these settings."""
        self._prepare = preparer(settings)

    def one(self, batch: Batch, message: Message) -> Requests:
        """Read a single request, or raise `InvalidMessageError`."""
        prepare = self._prepare
        try:
            return batch.one(
                prepare(message.stream, message.rankings) if prepare else message.rankings
            )
        except InvalidMessageError:
            self._repair(message)
        return batch.one(prepare(message.stream, message.rankings) if prepare else message.rankings)

    def many(self, batch: Batch, messages: Sequence[Message]) -> dict[int, str]:
        """Read requests. Returns the cause for each unusable one, by its position."""
        try:
            if not (refused := list(self._load(batch, messages, {}))):
                return {}
        except InvalidMessageError:
            # One value that cannot be encoded fails the whole batch, and then all are repaired.
            refused = list(range(len(messages)))
        causes = {}
        for position in refused:
            try:
                self._repair(messages[position])
            except InvalidMessageError as error:
                causes[position] = str(error)
        return self._load(batch, messages, causes) | causes

    def _load(
        self, batch: Batch, messages: Sequence[Message], left_out: dict[int, str]
    ) -> dict[int, str]:
        prepare = self._prepare
        requests = [prepare(m.stream, m.rankings) if prepare else m.rankings for m in messages]
        for position in left_out:
            requests[position] = ()
        return batch.load(requests)

    def _repair(self, message: Message) -> None:
        fields, is_part = self._settings.fields_of(message.stream), bool(message.expected)
        message.rankings, losses = repaired(
            message.rankings, self._settings, fields, is_part=is_part
        )
        if self._counts is not None:
            count_losses(losses, self._counts)
