"""One partition of the requests topic, or the whole of a log: its intake and what it learned."""

from collections.abc import Sequence

from ulara.engine.intake import Admitted, Intake
from ulara.engine.learner import Learner
from ulara.engine.stored import Changes, Fields
from ulara.fusion.batch import Batch
from ulara.schemas.messages import Alert
from ulara.schemas.settings import Settings


class Partition:
    """Everything that is checkpointed together with one offset."""

    def __init__(self, settings: Settings, batch: Batch, fields: Fields | None = None) -> None:
        self.intake = Intake(settings, batch)
        self.learner = Learner(settings, self.intake.counts)
        if fields:
            self.intake.restore(fields)
            self.learner.restore(fields)

    def learn(self, admitted: Admitted, times: Sequence[float]) -> list[Alert]:
        """Learn from what the intake admitted. `times` is by position."""
        alerts = []
        for group in admitted.groups:
            alerts += self.learner.learn(group, [times[position] for position in group.positions])
        return alerts

    def changes(self) -> Changes:
        """What a checkpoint must write, given that it wrote what the last call returned."""
        return self.intake.changes() | self.learner.changes()
