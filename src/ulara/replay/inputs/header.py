"""Which column of a table has which role."""

from collections.abc import Collection, Iterable, Sequence
from itertools import chain

from ulara.replay.inputs.column_names import ROLES, USUAL_NAMES, simplified
from ulara.replay.inputs.table_options import TableOptions

_NEEDED = ("request", "item")
_OF_JUDGMENTS = ("request", "query", "item", "grade")
_MOST_NAMES_SHOWN = 20


class UnknownFormatError(Exception):
    """The input is in none of the formats. The text says what was expected."""


class Header:
    """A table's column names. `--column` gives a column its role, or else its name does."""

    def __init__(self, names: Sequence[str], options: TableOptions, *, judgments: bool) -> None:
        self.names, self.options = [name.strip() for name in names], options
        self.places: dict[str, int] = {}
        """The position of each role's column."""
        self.chosen: set[str] = set()
        """The roles that the user has settled."""
        self._simple = list(map(simplified, names))
        for role, name in options.columns:
            # A column that holds the grades of the judgments may hold the scores of a run.
            if role not in self.chosen and (
                role in _OF_JUDGMENTS if judgments else role != "grade"
            ):
                self._choose(role, name)
        # Each of a file's first lines is tried as its header, and most have no usual name.
        if not USUAL_NAMES.isdisjoint(self._simple):
            for role, groups in ROLES.items():
                if role not in self.chosen and (free := self._free(chain(*groups))):
                    self.places[role] = free[0]
        if "query" in self.places and "request" not in self.places:
            # Without an id, a query's text names its request.
            self.places["request"] = self.places.pop("query")
            self.chosen.add("request")

    def _choose(self, role: str, name: str) -> None:
        if name in self.names and name:
            self.places[role] = self.names.index(name)
        elif name and simplified(name) in self._simple:
            self.places[role] = self._simple.index(simplified(name))
        elif name:
            return
        self.chosen.add(role)

    def _free(self, known: Iterable[str]) -> list[int]:
        """Return the positions of the columns that have one of these names, and no role yet."""
        taken = self.places.values()
        return [
            at
            for name in known
            for at, own in enumerate(self._simple)
            if own == name and at not in taken
        ]

    @property
    def is_table(self) -> bool:
        """Whether it has the columns that every table needs."""
        return all(role in self.places for role in _NEEDED)

    def rivals(self, role: str, *, however_unsure: bool = False) -> list[int]:
        """The other columns whose names fit a role as well as that of the column which has it."""
        if role in self.chosen or role not in self.places:
            return []
        own = self._simple[self.places[role]]
        groups = [group for group in ROLES[role] if however_unsure or own in group]
        return self._free(chain(*groups))

    def is_guess(self, role: str) -> bool:
        """Whether a column has the role only by a name that often means something else."""
        return role not in self.chosen and self._simple[self.places[role]] in ROLES[role][-1]

    @property
    def wanted(self) -> list[int]:
        """The positions of the columns to read: those with a role, and their rivals."""
        rivals = (self.rivals(role, however_unsure=role == "item") for role in self.places)
        return sorted({*self.places.values(), *(at for each in rivals for at in each)})

    @property
    def unread(self) -> list[str]:
        """The names of the columns that have no role. pandas writes its index with no name."""
        return [
            name for at, name in enumerate(self.names) if name and at not in self.places.values()
        ]

    def name(self, role: str) -> str:
        """Return the name of a role's column."""
        return self.names[self.places[role]]

    def report(self, file: str, roles: Collection[str]) -> None:
        """Tell the user which columns are used for these roles."""
        used = {role: self.name(role) for role in ROLES if role in roles and role in self.places}
        text = "columns " + ", ".join(f"{role}={name}" for role, name in used.items())
        others = [name for name in self.names if name and name not in used.values()]
        self.options.report(
            file, self.names, text + (f"; not read: {listed(others)}" * bool(others))
        )

    def question(self, text: str) -> str:
        """Return a refusal's text, with any option that missed its column."""
        absent = self.options.absent_from(self.names)
        return text + (f" (it has no column for --column {absent[0]})" if absent else "")

    def unknown(self) -> UnknownFormatError:
        """Return the error for a header that lacks a needed role."""
        missing = [role for role in _NEEDED if role not in self.places]
        options = " ".join(f"--column {role}=NAME" for role in missing)
        return UnknownFormatError(
            self.question(
                f"cannot tell which column is the {' or the '.join(missing)}, among "
                f"{listed(self.names)}; say so with {options}, and likewise for any ranker, rank, "
                "score or grade"
            )
        )


def listed(names: Sequence[str]) -> str:
    """Names for a message, of which neither the number nor the length is too great."""
    more = ", ..." if len(names) > _MOST_NAMES_SHOWN else ""
    return ", ".join(name[:60] for name in names[:_MOST_NAMES_SHOWN]) + more
