"""A heat map of how alike each pair of rankers is."""

from collections.abc import Sequence

import numpy as np
from markupsafe import Markup
from numpy.typing import NDArray

from ulara.charts.pages import render

_MOST_WITH_NUMBERS = 14
_LARGE_CELL, _SMALL_CELL = 44, 15
_LONGEST_LABEL = 24
_CHARACTER_WIDTH = 7.3


def heat_map(
    names: Sequence[str], likeness: Sequence[Sequence[float | None]], *, label: str
) -> Markup:
    """Draw a symmetric matrix of values from 0 to 1, or None, with alike names side by side."""
    if len(names) < 2:
        return render("empty", label=label)
    values = np.array(likeness, float).clip(0, 1)
    order = _clustered(values)
    names = [names[at] for at in order]
    cells = [
        (row, column, value)
        for row, by_column in enumerate(values[np.ix_(order, order)].tolist())
        for column, value in enumerate(by_column)
        if row != column and value >= 0
    ]
    labels = [_shortened(name) for name in names]
    has_numbers = len(names) <= _MOST_WITH_NUMBERS
    return render(
        "heat_map",
        label=label,
        names=names,
        labels=labels,
        cells=cells,
        has_numbers=has_numbers,
        size=_LARGE_CELL if has_numbers else _SMALL_CELL,
        margin=round(12 + _CHARACTER_WIDTH * max(map(len, labels))),
    )


def _clustered(likeness: NDArray[np.float64]) -> list[int]:
    """Order the rows by average linkage: join the two most alike clusters until one is left."""
    between = np.nan_to_num(likeness)
    np.fill_diagonal(between, -np.inf)
    clusters = {row: [row] for row in range(len(between))}
    while len(clusters) > 1:
        kept, gone = divmod(int(between.argmax()), len(between))
        first, second = clusters[kept], clusters.pop(gone)
        clusters[kept] = first + second
        total = between[kept] * len(first) + between[gone] * len(second)
        between[kept] = between[:, kept] = total / len(clusters[kept])
        between[gone] = between[:, gone] = -np.inf
    return clusters.popitem()[1]


def _shortened(name: str) -> str:
    """Cut the middle out of a long name, since related names tend to differ at their ends."""
    half = _LONGEST_LABEL // 2
    return name if len(name) <= _LONGEST_LABEL else f"{name[: half - 1]}…{name[-half:]}"
