"""What the readers yield: messages and unusable lines, each with its place."""

from typing import NamedTuple

from ulara.schemas.messages import Message


class Place(NamedTuple):
    """Where something was read. The line is 0 in a format that has none."""

    file: str
    line: int = 0

    def __str__(self) -> str:
        unit = "row" if ".parquet" in self.file.lower() else "line"
        return f"{self.file}, {unit} {self.line}" if self.line else self.file


class Entry(NamedTuple):
    """A message and its place. A request drawn from several files has its first list's place."""

    message: Message
    place: Place


class BadLine(NamedTuple):
    """A line of a log that is not a message. Reading goes on after it."""

    cause: str
    place: Place

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}"
