"""How a component offers a metric, without loading the Prometheus client."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ulara.telemetry.histogram import Histogram


class Reading(NamedTuple):
    """A metric named `ulara_<name>`. A name that ends in `_total` is a counter."""

    name: str
    help: str
    read: Callable[[], float | Histogram] | Callable[[], Mapping[Any, float]]
    label: str | None = None
    """With a label, `read` returns a mapping from the label's values to numbers."""
