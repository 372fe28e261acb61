"""When a stream's labels are worth fitting again."""

SMALL_SAMPLE = 64
"""Up to this many labelled requests, every new label takes effect at once."""
_LABELS_TO_REFIT = 1 / 8
_REQUESTS_TO_REFIT = 8
"""Both are relative to the size of the sample, as the cost of a fit is."""


def is_fit_due(size: int, labels: int, requests: int) -> bool:
    """For a sample of this size, after so many changes of labels and requests since its fit."""
    work = labels / _LABELS_TO_REFIT + requests / _REQUESTS_TO_REFIT
    return size <= SMALL_SAMPLE or work >= size
