"""Changing the judgments of one particular request, though others may share its id."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from ulara.feedback.example import Example, ItemKey, Label
from ulara.feedback.request_rows import Row
from ulara.schemas.context import query_key
from ulara.schemas.messages import Message, SecondLook


def meant(feedback: Message, named: Sequence[Example], latest: Row | None) -> Example | None:
    """Return the example that the feedback picks by its key or its query, among those under its id.

    None leaves feedback on the `latest` request's own query to be joined to that request's lists.
    """
    if feedback.second_look:
        return next((each for each in named if each.key == feedback.second_look.key), None)
    if latest and latest.query == feedback.query and feedback.context in (None, latest.context):
        return None
    key = query_key(feedback.query, feedback.context)
    matching = (
        each
        for each in named
        if each.query_key == key or (not feedback.context and each.query == feedback.query)
    )
    return next(matching, None)


def corrected(
    example: Example, labels: Mapping[str, Label], review: SecondLook | None, identity: ItemKey
) -> Example:
    """Return the example with these labels.

    A review marks them as looked at, unless it is an undo.
    """
    before = example.labels(identity)
    amended = example.labelled({**before, **labels}, identity)
    reviewed = still_reviewed(example, amended, identity)
    for item in example.items if review else ():
        if identity(item) in labels and identity(item) in before:
            reviewed.pop(item, None)
            if review and not review.undo:
                reviewed[item] = example.reviewed.get(item, before[identity(item)].grade)
    return replace(amended, reviewed=reviewed)


def still_reviewed(earlier: Example, later: Example, identity: ItemKey) -> dict[str, float]:
    """The marks of the earlier example, on the items whose grades the later one has left alone."""
    if not earlier.reviewed:
        return {}
    before, after, items = earlier.labels(identity), later.labels(identity), set(later.items)
    return {
        item: grade
        for item, grade in earlier.reviewed.items()
        if item in items and before.get(identity(item)) == after.get(identity(item))
    }
