"""Asking the user, where a table's rows leave its columns' roles in doubt."""

from typing import Any

import numpy as np

from ulara.replay.inputs.column_names import ORDERING_ROLES
from ulara.replay.inputs.direction import runs_backwards
from ulara.replay.inputs.header import Header
from ulara.replay.inputs.rows import Numbers, TableRows, grouped, lengths

_BY_CHANCE = 0.05
_NUMERIC_ROLES = (*ORDERING_ROLES, "time", "grade")
_OPPOSITE = {"rank": "score", "score": "distance", "distance": "score"}


def check_rivals(rows: TableRows, *, judgments: bool) -> None:
    """Ask which of two columns has a role, unless the result would be the same with either."""
    if not (header := rows.header) or not len(rows.lines):
        return
    of_runs = header.places.keys() - {"grade", "query", "text"}
    roles = ("request", "item", "grade") if judgments else of_runs
    for role in sorted(roles):
        rivals = [
            at
            for at in header.rivals(role)
            if at in rows.rivals and not _are_alike(role, rows.columns[role], rows.rivals[at])
        ]
        if role == "item" and not judgments:
            # An id that repeats in a list, where another does not, names the whole document.
            rivals = rivals or [
                at
                for at in header.rivals(role, however_unsure=True)
                if at in rows.rivals
                and rows.repeats_across(rows.rivals[at], "request", "stream", "ranker", "item")
            ]
        if rivals:
            names = [header.name(role), *(header.names[at] for at in rivals)]
            options = " or ".join(f"--column {role}={_typed(name)}" for name in names)
            question = f"{' and '.join(map(repr, names))} could each be the {role}; give {options}"
            raise rows.source.error(0, header.question(question))
    rows.rivals.clear()
    _check_requests(rows, header)


def _check_requests(rows: TableRows, header: Header) -> None:
    """Ask if the column that seems to name requests has several queries, as a category does."""
    if "query" not in rows.columns or "request" in header.chosen:
        return
    queries = rows.columns["query"]
    # A spreadsheet may give the query only in a list's first row.
    filled = np.flatnonzero(lengths(queries))
    own = rows.of("request", "stream", "ranker")
    lists, asked = grouped(own)[filled], grouped([*own, queries])[filled]
    if len(np.unique(asked)) > len(np.unique(lists)):
        request, query = header.name("request"), header.name("query")
        question = (
            f"one {request!r} has several values of {query!r}, so it may not name requests; give "
            f"--column request={_typed(query)}, or --column request={_typed(request)} if it does"
        )
        raise rows.source.error(0, header.question(question))


def _are_alike(role: str, one: Any, other: Any) -> bool:
    """Whether two columns hold the same numbers, or two spellings of the same names."""
    if role in _NUMERIC_ROLES:
        return bool(one.equals(other))
    return np.array_equal(grouped([one]), grouped([other]))


def check_rankers(rows: TableRows) -> None:
    """Ask if the column that seems to name rankers only describes items, as a car's model does."""
    header = rows.header
    if not header or "ranker" not in rows.columns or "ranker" in header.chosen:
        return
    name, rankers = header.name("ranker"), rows.columns["ranker"]
    if name.lower() == "ranker" or not ("rank" in rows.columns or header.is_guess("ranker")):
        return
    signs = [role for role in ("rank", "item") if role in rows.columns]
    if rows.repeats_across(rankers, "request", "stream") and not any(
        rows.repeats_across(rankers, "request", "stream", role) for role in signs
    ):
        question = (
            f"{name!r} may not name rankers, since their lists would share no "
            f"{' and no '.join(signs)}; give --column ranker= if the file is one ranker's, or "
            f"else --column ranker={_typed(name)}"
        )
        raise rows.source.error(0, header.question(question))


def check_order(rows: TableRows, lists: Numbers, numbers: dict[str, Numbers]) -> None:
    """Ask if going by a column's name would turn round the lists of a ranker."""
    if not (header := rows.header):
        return
    order = np.argsort(lists, kind="stable")
    lists = lists[order]
    firsts = order[np.flatnonzero(np.diff(lists, prepend=-1))]
    codes, rankers = rows.distinct("ranker") if "ranker" in rows.columns else (0 * lists, [""])
    is_undecided = np.diff(lists) == 0
    for role in filter(numbers.__contains__, ORDERING_ROLES):
        values = numbers[role][order]
        steps = np.diff(values) * is_undecided * (-1 if role == "score" else 1)
        is_undecided &= np.isnan(values[1:])
        if role in header.chosen or not (steps < 0).any():
            continue
        # Ranks that tie may be halves. Any other fraction is a score.
        are_fractions = role == "rank" and (values % 0.5 > 0).any()
        if role == "rank" and not are_fractions and 0 <= np.nanmin(values) <= 1:
            continue
        backward, forward = (
            np.bincount(lists[1:][each], minlength=len(firsts)) for each in (steps < 0, steps > 0)
        )
        for code in np.unique(codes[firsts][backward > 0]).tolist():
            own = codes[firsts] == code
            if are_fractions or runs_backwards(
                backward[own].tolist(), forward[own].sum(), _BY_CHANCE
            ):
                name = header.name(role)
                whose = f" of {rankers[code][:60]!r}" if len(rankers) > 1 else ""
                settle = "" if whose else f" (or --column {_OPPOSITE[role]}={_typed(name)})"
                question = (
                    f"the rows{whose} contradict the column {name!r}, whose values "
                    f"{'rise' if role == 'score' else 'fall'} down the lists; give --order rows if "
                    f"the best comes first{settle}, or "
                    f"--column {role}={_typed(name)} if the name is right"
                )
                raise rows.source.error(0, header.question(question))


def _typed(name: str) -> str:
    """Return a name as it can be typed in a shell. Spaces and punctuation do not matter in it."""
    return "".join(c if c.isalnum() else "_" for c in name[:60])
