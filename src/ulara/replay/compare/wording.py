"""How a report writes its figures."""

LEVEL = 0.05
"""A difference counts as real if chance would give it less often than this."""

_MEASURES = {"map": "MAP", "ndcg": "nDCG", "p": "P", "recall": "Recall", "mrr": "MRR"}


def measure_name(measure: str) -> str:
    """Such as nDCG@10, for `ndcg@10`."""
    name, at, k = measure.partition("@")
    return f"{_MEASURES[name]}{at}{k}"


def number(value: float | None, form: str) -> str:
    """A number in a format, or a dash if there is none."""
    return "–" if value is None else format(value, form)


def change(value: float, base: float) -> str:
    """The change from the base, in percent."""
    return number(value / base - 1 if base else None, "+z.1%")
