"""What the user has said about the tables to be read."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from ulara.replay.inputs.column_names import ROLES, role_of, simplified
from ulara.schemas.errors import SettingsError

Order = Literal["rows", "values"]

HIGHEST_GRADE = 10**6
NOT_A_GRADE = f"is not a number within ±{HIGHEST_GRADE}"
MAY_BE_A_SCORE = "has a fraction, as a run's score does; fractions need a column named as the grade"
_OBVIOUS_GRADES = {"true": 1, "false": 0, "yes": 1, "no": 0}


class TableOptions:
    """The options `--column`, `--grade` and `--order`, for all the files of one command.

    >>> options = TableOptions(columns=["item=chunk_id"], grades=["Exact=2", "Partial=1"])
    >>> options.grades["exact"]
    2
    """

    def __init__(
        self,
        columns: Iterable[str] = (),
        grades: Iterable[str] = (),
        order: Order | None = None,
        on_columns: Callable[[str], None] | None = None,
    ) -> None:
        """Check the options as they were typed.

        Args:
            columns: `ROLE=NAME`, for each table that has such a column. With `ROLE=`, no column
                has the role.
            grades: `WORD=NUMBER`, for judgments that are words.
            order: `rows` if each list is written best first, or `values` if ranks, scores and
                distances mean what their names say, however the rows are sorted.
            on_columns: Is told which columns are used, once for each kind of table.
        """
        self.columns = list(map(_role_and_name, columns))
        self.grades = _OBVIOUS_GRADES | dict(map(_word_and_grade, grades))
        self.order = order
        self._on_columns = on_columns
        self._described: set[str] = set()
        self._seen_names: dict[str, None] = {}

    def report(self, file: str, names: Sequence[str], description: str) -> None:
        """Note a table's header, and say how it is read unless an earlier table was read alike."""
        self._seen_names |= dict.fromkeys(names)
        if self._on_columns and description not in self._described:
            self._described.add(description)
            self._on_columns(f"{file}: {description}")

    def absent_from(self, names: Iterable[str]) -> list[str]:
        """The options that name a column which is neither among these nor in an earlier table."""
        known = {"", *map(simplified, [*names, *self._seen_names])}
        return [f"{role}={name}" for role, name in self.columns if simplified(name) not in known]

    def check_all_found(self) -> None:
        """Refuse a column that no table had, which is probably misspelt."""
        if absent := self.absent_from(()):
            raise SettingsError(f"--column {absent[0]}: no table has such a column")


def _role_and_name(option: str) -> tuple[str, str]:
    word, equals, name = option.partition("=")
    if not (equals and (role := role_of(word))):
        raise SettingsError(
            f"--column {option}: write it as ROLE=NAME; the roles are {', '.join(ROLES)}"
        )
    return role, name.strip()


def _word_and_grade(option: str) -> tuple[str, int]:
    word, _, number = option.rpartition("=")
    try:
        if word.strip() and abs(grade := int(number)) <= HIGHEST_GRADE:
            return word.strip().casefold(), grade
    except ValueError:
        pass
    raise SettingsError(f"--grade {option}: write it as WORD=NUMBER, with a whole number")
