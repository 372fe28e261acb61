"""Messages in, fused messages out, as a worker does it."""

import msgpack

from ulara import InvalidMessageError
from ulara.engine.local import LocalEngine
from ulara.engine.output import fuse_encoded
from ulara.schemas.decoder import Decoder
from ulara.schemas.settings import Settings


def request(request_id="r", expected=None, **lists):
    rankings = [
        {"ranker": ranker, "failed": True}
        if items is None
        else {"ranker": ranker, "items": list(items)}
        for ranker, items in lists.items()
    ]
    return {"request_id": request_id, "rankings": rankings, "expected": expected and list(expected)}


class Pipeline:
    def __init__(self, **settings):
        self.settings = Settings(**{"method": "rrf", **settings})
        self.engine = LocalEngine(self.settings)
        self.decode = Decoder(self.settings, opens=False).decode
        self.causes = []

    @property
    def counts(self):
        return +self.engine.partition.intake.counts

    def restart(self):
        self.engine = LocalEngine(self.settings, self.engine.save())

    def send(self, *records, at=0.0):
        """Dicts or bytes. `at` is one time for all of them, or a list."""
        times = at if isinstance(at, list) else [at] * len(records)
        messages, kept_times = [], []
        for record, time in zip(records, times, strict=True):
            try:
                messages.append(
                    self.decode(record if isinstance(record, bytes) else msgpack.packb(record))
                )
                kept_times.append(time)
            except InvalidMessageError as error:
                self.causes.append(str(error))
        return self._run(self.engine.partition.intake.admit(messages, kept_times), kept_times)

    def wait(self, until):
        return self._run(self.engine.partition.intake.expire(until), [until])

    def _run(self, admitted, times):
        self.causes += [rejection.cause for rejection in admitted.rejections]
        fused = [
            msgpack.unpackb(value)
            for group in admitted.groups
            for value in fuse_encoded(group, self.engine.planner.plan(group.stream))
        ]
        self.engine.learn(admitted, [time or 0.0 for time in times])
        return fused
