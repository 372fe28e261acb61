"""The weight learners. Each module here registers its own."""

import pkgutil
from importlib import import_module

from ulara.learning.learner import LEARNERS, Learner
from ulara.schemas.errors import SettingsError

__all__ = ["LEARNERS", "learner_of"]

for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")


def learner_of(weighting: str) -> Learner:
    """Return the learner that offers the weights which a method asks for."""
    for learner in LEARNERS.values():
        if weighting in learner.weightings:
            return learner
    raise SettingsError(f"no weight learner offers the weighting {weighting!r}")
