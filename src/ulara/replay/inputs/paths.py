"""From what the user typed to files, and from files to rankers' names."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from ulara.replay.inputs.input_file import STANDARD_INPUT, reading

_EXTENSIONS = re.compile(
    r"(?<=.)(\.(gz|run|trec|res|txt|tsv|csv|json|jsonl|ndjson|parquet))+$", re.IGNORECASE
)
_NEVER_INPUT = re.compile(
    r"^(\.|~\$|__MACOSX$|_SUCCESS$|(readme|licen[cs]e)\b)|(~|\.(md|rst|html|bak))$", re.IGNORECASE
)


def natural(text: str) -> tuple[list[str | tuple[int, str]], str]:
    """Return a sort key that puts q2 before q10."""
    parts = re.split(r"0*([0-9]+)", text)
    return [(len(part), part) if i % 2 else part for i, part in enumerate(parts)], text


def find_files(paths: Iterable[str | os.PathLike[str]]) -> dict[Path, bool]:
    """Map each file to whether the user named it, rather than a folder above it."""
    files: dict[Path, bool] = {}
    spellings: dict[Path, Path] = {}
    for given in map(Path, paths):
        with reading(given):
            named = given == STANDARD_INPUT or not given.is_dir()
            for path in [given] if named else _files_under(given):
                first = spellings.setdefault(_absolute(path), path)
                files[first] = named or files.get(first, False)
    return files


def _absolute(path: Path) -> Path:
    # A link's own name is the one that names its ranker.
    return path.parent.resolve() / path.name


def _files_under(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir(), key=lambda each: natural(each.name)):
        if _NEVER_INPUT.search(path.name):
            continue
        if not path.is_dir():
            yield path
        elif not folder.resolve().is_relative_to(path.resolve()):
            yield from _files_under(path)


def ranker_names(paths: Iterable[Path]) -> dict[Path, str]:
    """File names less their extensions, made longer only where two would be the same."""
    choices = {path: list(_names(path)) for path in paths}
    while True:
        uses = Counter(names[0] for names in choices.values())
        clashing = [names for names in choices.values() if uses[names[0]] > 1 and len(names) > 1]
        if not clashing:
            return {path: names[0] for path, names in choices.items()}
        # Files of one folder differ in their extensions, however many folders are put in front.
        twins = Counter(tuple(names[:-2]) for names in clashing)
        for names in clashing:
            del names[: -2 if len(names) > 2 and twins[tuple(names[:-2])] > 1 else 1]


def _names(path: Path) -> Iterator[str]:
    if path == STANDARD_INPUT:
        yield "stdin"
        return
    folders = _absolute(path).parent.parts[1:]
    stem = _EXTENSIONS.sub("", path.name)
    for count in range(len(folders) + 1):
        yield "/".join((*folders[len(folders) - count :], stem))
    yield path.name
    yield _absolute(path).as_posix()
