"""Visitors' names, which are replaced before anything is published or stored."""

from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.ids import as_id

_MARK = "#ulara:"
_LENGTH = len(_MARK) + 16


def pseudonym(visitor: object) -> str:
    """Return what stands for a visitor's name. A pseudonym stands for itself.

    >>> pseudonym(pseudonym("ada")) == pseudonym("ada") != "ada"
    True
    """
    if (name := as_id(visitor)) is None:
        raise InvalidMessageError("`visitor` must be text that is not empty, or an integer")
    if len(name := str(name)) == _LENGTH and name.startswith(_MARK):
        return name
    return _MARK + xxh3_64_hexdigest(name.encode())


def visitor_of(stream: str, visitor: str | None) -> int:
    """Return the number that stands for a pseudonym in one stream, or 0 if none is named."""
    return xxh3_64_intdigest(f"{stream}\0{visitor}".encode()) if visitor else 0
