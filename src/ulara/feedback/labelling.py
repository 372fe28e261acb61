"""How new labels combine with those that a request already has."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from ulara.feedback.example import Example, ItemKey, Label, digest_of, example_of
from ulara.fusion.batch import Requests
from ulara.schemas.messages import Message


class Labelled(NamedTuple):
    """An example, and the earlier one that it corrects."""

    example: Example
    corrects: Example | None = None


def labelled(
    request: Requests | None,
    feedback: Message,
    labels: Mapping[str, Label],
    earlier: Example | None,
    identity: ItemKey,
    query_hash: int,
) -> Labelled | None:
    """Return the example that holds the feedback's labels, or None if they name no known item.

    `request` holds the latest lists under the feedback's id, and `earlier` is the last example
    under it. They differ if the id was fused again, for the same query or for another.
    """

    def on_latest_lists(all_labels: Mapping[str, Label]) -> Example | None:
        example = example_of(request, feedback, all_labels, identity) if request else None
        is_named = example and not labels.keys().isdisjoint(map(identity, example.items))
        return example if is_named else None

    if earlier is None:
        return Labelled(example) if (example := on_latest_lists(labels)) else None
    named = labels.keys() & map(identity, earlier.items)
    if not (request and _is_one_request(request, earlier, query_hash, names_its_items=bool(named))):
        if example := on_latest_lists(labels):
            return Labelled(example)
        request = None
    before = earlier.labels(identity)
    merged = _merged(before, labels, earlier)
    corrected = {item for item in named if before.get(item, merged[item]) != merged[item]}
    # A correction must reach the wrong label, even if the latest lists have lost its item.
    if (example := on_latest_lists(merged)) and corrected.issubset(map(identity, example.items)):
        kept = replace(
            example, query=earlier.query, context=earlier.context, query_hash=earlier.query_hash
        )
        return Labelled(kept, earlier)
    return Labelled(earlier.labelled(merged, identity), earlier) if named else None


def _is_one_request(
    request: Requests, earlier: Example, query_hash: int, *, names_its_items: bool
) -> bool:
    """Whether these lists answer the request of the earlier example."""
    if digest_of(request) == earlier.digest:
        return True
    if earlier.source == "clicks":
        return False  # Other lists made another page, and so another visit.
    if query_hash and earlier.query_key != earlier.digest:
        return query_hash == earlier.query_key
    return names_its_items


def _merged(
    before: Mapping[str, Label], labels: Mapping[str, Label], earlier: Example
) -> Mapping[str, Label]:
    match earlier.source:
        case "judgments":
            return {**before, **labels}
        case "scores":
            # Two calls of a reranker need not share a scale, so their scores are never mixed.
            return labels
        case "clicks":
            # Clicks often come one at a time, so a later message takes none back.
            return {**before, **labels, **{x: each for x, each in before.items() if each.grade}}
