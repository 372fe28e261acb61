"""A ranker's best items get worse labels than they did. `feedback/quality.py` measures that."""

from ulara.monitor.kinds import QUALITY_FELL
from ulara.monitor.symptom import Numbers, Symptom, register

NAME = "worse-labels"


def _limit(mean: Numbers, deviation: Numbers) -> Numbers:
    """A wider limit would lie under 0 where many queries have no relevant result at all."""
    return mean + deviation / 2 + abs(mean) / 100


register(
    Symptom(NAME, "Its best results get worse labels than they did.", None, _limit, QUALITY_FELL)
)
