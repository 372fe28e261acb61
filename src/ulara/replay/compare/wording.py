"""How a report writes its figures and names its methods."""

from collections.abc import Sequence

from ulara.replay.compare.report import RRF
from ulara.replay.compare.trained import is_trained
from ulara.schemas.settings import DEFAULT_METHOD

LEVEL = 0.05
"""A difference counts as real if chance would give it less often than this."""

_MEASURES = {"map": "MAP", "ndcg": "nDCG", "p": "P", "recall": "Recall", "mrr": "MRR"}


def measure_name(measure: str) -> str:
    """Such as nDCG@10, for `ndcg@10`."""
    name, at, k = measure.partition("@")
    return f"{_MEASURES[name]}{at}{k}"


def number(value: float | None, form: str) -> str:
    """Return a number in a format, or a dash if there is none."""
    return "–" if value is None else format(value, form)


def p_value(p: float, sign: str = "") -> str:
    """Return a p-value to three decimals, after the sign of equality if one is given."""
    return f"{sign}{p:.3f}" if p >= 0.0005 else f"{sign.replace('=', '<') or '<'}0.001"


def title(method: str) -> str:
    """Return a method's name within a sentence."""
    if is_trained(method):
        return f"the default with your judgments as feedback ({method})"
    return {RRF: "RRF", DEFAULT_METHOD: f"the default ({method})"}.get(method, method)


def listed(names: Sequence[str]) -> str:
    """Such as `a, b and c`."""
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))


def change(value: float, base: float) -> str:
    """Return the change from the base, in percent."""
    return number(value / base - 1 if base else None, "+z.1%")
