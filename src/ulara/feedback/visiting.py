"""From feedback to the visit that it tells of, which may have been told of in part before."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from ulara.feedback.example import Example, ItemKey
from ulara.feedback.request_rows import LONGEST_QUERY, Row
from ulara.preferences.ordering import DEPTH, item_hash
from ulara.preferences.visit_log import VisitLog
from ulara.preferences.visits import LONGEST_PAGE, USUAL_PAGE, Search, Visit, key_of, keyed
from ulara.schemas.feedback import actions_of
from ulara.schemas.hiding import tags_of
from ulara.schemas.messages import Message
from ulara.schemas.visitors import visitor_of

_MOST_ACTIONS = 64
"""A visit's later actions are ignored, so that its memory is bounded."""

Fusing = Callable[[Row, Search], tuple[list[str], int | None]]
"""Fuses a request again. It gives all the items, and the length of a page."""


class Account(NamedTuple):
    """What one piece of feedback says of a visit."""

    visit: Visit
    earlier: Visit | None
    as_clicks: Message
    """The feedback with a click for each item with an action, and `shown` if that is known."""
    unmatched: int = 0
    """So many of its items were not on the page, and are left out."""

    @property
    def is_news(self) -> bool:
        """Whether it adds anything to the earlier account."""
        earlier, visit = self.earlier, self.visit
        return not earlier or (earlier.actions, earlier.page) != (visit.actions, visit.page)


class _Page(NamedTuple):
    keys: list[int]
    shown: Sequence[Any] | None
    """The weights learn from these ids, if they are known."""
    possible: list[int]
    """An action can only be on one of these items. If there are none, it can be on any."""
    has_known_end: bool


class Visits:
    """Puts together each visit's page and actions, in whatever order and pieces they come."""

    def __init__(self, action_values: Mapping[str, float], fusing: Fusing) -> None:
        self._worth, self._fusing = action_values, fusing
        self.log = VisitLog()
        self.accounts: list[Account] = []
        """These have come since the caller last emptied the list."""

    def earlier(self, feedback: Message) -> Visit | None:
        """Return what is known of the visit under the feedback's request id."""
        return self.log.latest(keyed(feedback.stream, feedback.request_id))

    def search_of(self, feedback: Message, request: Row | None) -> Search:
        """Return the search that feedback is about.

        It often gives the query, and leaves out the rest.
        """
        own = Search.of(feedback.stream, feedback.query, feedback.context, None, None, None)
        if request and request.asked.query and not feedback.rankings:
            return request.asked
        earlier = self.earlier(feedback)
        for known in (request and request.asked, earlier and earlier.search):
            if known and set(own.tags) <= set(known.tags):
                return known
            if known and not known.query:
                return replace(known, query=own.query, tags=own.tags)
        return replace(own, is_known=False)

    def take(
        self,
        feedback: Message,
        search: Search,
        time: float,
        identity: ItemKey,
        row: Row | None = None,
        items: Sequence[str] = (),
    ) -> Account:
        """Take clicks or actions. `row` has the lists or, if those are gone, `items` their ids."""
        stream, earlier = feedback.stream, self.earlier(feedback)
        if earlier and earlier.search.query not in (0, search.query):
            earlier = None  # The id has been used again, for another query.
        known = earlier or Visit(stream, keyed(stream, feedback.request_id), time, search)

        def hash_of(item: object) -> int:
            return item_hash(identity(str(item)))

        places = {hash_of(item): place for item, place in (feedback.places or {}).items()}
        page = self._page_of(feedback, search, known, hash_of, row, items)
        actions = [(item, hash_of(item), name) for item, name in actions_of(feedback)]
        keys = {key for _, key, _ in actions}
        unmatched = keys.difference(page.possible, places) if page.possible else set()
        actions = [a for a in actions if a[1] not in unmatched and self._worth.get(a[2])]
        values, done = known.values.copy(), set(known.actions)
        for _, key, name in actions:
            if (action := key ^ item_hash(name)) not in done and len(done) < _MOST_ACTIONS:
                values[key] = values.get(key, 0.0) + self._worth[name]
                done.add(action)
        shown = page.shown
        if shown and not page.has_known_end:
            # The weights learn only from what was surely seen.
            last = max((at for at, key in enumerate(page.keys, 1) if key in values), default=0)
            shown = shown[: max(last, USUAL_PAGE)]
        visit = replace(
            known,
            time=time,
            search=search,
            visitor=search.visitor or known.visitor or visitor_of(stream, feedback.visitor),
            page=page.keys[:LONGEST_PAGE],
            places={key: at for key, at in (known.places | places).items() if key in values},
            values=values,
            actions=frozenset(done),
        )
        if earlier and earlier.search.query:
            # A page that was guessed has been counted in full.
            seen = max(earlier.counted_places, len(earlier.page) or LONGEST_PAGE)
            visit = replace(visit, counted=earlier.values, counted_places=seen)
        clicks = [item for item, _, _ in actions]
        as_clicks = replace(feedback, shown=shown, clicks=clicks, actions=None, places=None)
        account = Account(visit, earlier, as_clicks, len(unmatched))
        if account.is_news or known.search != search:
            self.log.add(visit)
            self.accounts.append(account)
        return account

    def _page_of(
        self,
        feedback: Message,
        search: Search,
        known: Visit,
        hash_of: Callable[[object], int],
        row: Row | None,
        items: Sequence[str],
    ) -> _Page:
        """Return the page as the feedback gives it, or as it is known, or else as it was fused.

        A visitor who asks for a later page has seen the earlier ones, so it begins with them.
        """
        offset, keys, shown = search.offset, known.page, feedback.shown
        needs_lists = shown is None or len(keys) < offset
        fused, top = self._fusing(row, search) if row and needs_lists else (items, None)
        ids = {hash_of(item): item for item in fused} if needs_lists else {}
        if shown is not None:
            above = (list(ids) or keys)[:offset]
            keys = list(dict.fromkeys([*above, *map(hash_of, shown)]))
            return _Page(keys, shown, keys, has_known_end=True)
        if row and len(keys) <= offset:
            keys = list(ids)[: offset + (top or LONGEST_PAGE)]
        shown = [ids.get(key, "") for key in keys] if keys and ids else None
        return _Page(keys, shown, [*keys, *ids] if row else [], has_known_end=bool(top))

    def judge(
        self,
        feedback: Message,
        search: Search,
        time: float,
        identity: ItemKey,
        example: Example | None = None,
    ) -> None:
        """Take judgments. If they correct an earlier request's, its `example` names the query."""
        stream, judgments = feedback.stream, feedback.judgments or {}
        # An example has only the start of a long query, which does not give the query's key.
        if (
            example
            and example.query_key != example.digest
            and len(example.query or "") < LONGEST_QUERY
        ):
            tags = tags_of(example.query, example.context)
            key = key_of(stream, example.query_key)
            search = search if key == search.query else Search(key, tags)
        if search.query and judgments:
            best = sorted(judgments.items(), key=lambda each: each[1])[-DEPTH:]
            grades = {item_hash(identity(str(item))): float(grade) for item, grade in best}
            visit = Visit(stream, keyed(stream, feedback.request_id), time, search, grades=grades)
            self.log.add(visit)
            self.accounts.append(Account(visit, None, feedback))
