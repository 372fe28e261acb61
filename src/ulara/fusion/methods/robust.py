"""The default method, which extends ULARA. docs/explanation/learning.md has its reasons."""

from ulara.fusion import robust_worth
from ulara.fusion.method import DEFAULT_LEARNER, MEAN, Method, register
from ulara.schemas.settings import DEFAULT_METHOD


@register(DEFAULT_METHOD)
def ulara_robust() -> Method:
    """Worths come from ranks and scores. A list that is unusually sure of itself counts more."""
    return Method(
        robust_worth.fill_worth,
        MEAN,
        weighting=DEFAULT_LEARNER,
        in_place=True,
        adjuster=robust_worth.by_confidence,
        unmatched=robust_worth.UNMATCHED,
        cautious_worth=robust_worth.fill_cautious_worth,
    )
