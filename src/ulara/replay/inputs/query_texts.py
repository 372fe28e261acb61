"""The text of each query, which runs do not hold."""

import csv
import os
from pathlib import Path

import msgspec

from ulara.replay.inputs.input_file import opened


class _Query(msgspec.Struct):
    id: str | int = msgspec.field(name="_id")
    text: str


def read_query_texts(path: str | os.PathLike[str]) -> dict[str, str]:
    """`{topic: text}` from lines of an id and the text, or from BEIR's queries.jsonl."""
    texts = {}
    with opened(Path(path)) as source:
        for first, block in source.blocks():
            for number, line in enumerate(block.decode().split("\n"), first):
                if not line.strip():
                    continue
                try:
                    topic, text = _topic_and_text(line)
                except (ValueError, csv.Error):
                    expected = 'an id, a tab and the text, or {"_id": …, "text": …}'
                    raise source.error(number, f"expected {expected}") from None
                texts[topic.strip()] = text.strip()
    return texts


def _topic_and_text(line: str) -> list[str]:
    if line.lstrip().startswith("{"):
        query = msgspec.json.decode(line, type=_Query)
        return [str(query.id), query.text]
    separator = "\t" if "\t" in line else next((c for c in line if c in ",;"), "\t")
    topic, text, *rest = next(csv.reader([line], delimiter=separator))
    return [topic, text if separator == "\t" else separator.join([text, *filter(None, rest)])]
