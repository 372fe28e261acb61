"""What a log's clicks can honestly say of two methods, where there are no judgments.

Each method reorders the page that was shown, before it has learned from that visit. Visitors click
what is shown high, so this favours the order shown: a gain over it is understated, and a loss
proves nothing.
"""

from collections import Counter, OrderedDict, defaultdict
from math import sqrt
from statistics import NormalDist
from typing import NamedTuple

from ulara.engine.local import LocalEngine
from ulara.engine.output import fused_again
from ulara.feedback.joiner import identity_of
from ulara.feedback.request_buffer import MOST_REQUESTS
from ulara.feedback.request_rows import rankings_of, rows_in_order
from ulara.ingest.intake import RequestGroup
from ulara.preferences.visits import USUAL_PAGE
from ulara.replay.compare.baseline import baseline_of
from ulara.replay.compare.report import ClickReport, Decision, StreamReport
from ulara.replay.compare.wording import LEVEL, change, title
from ulara.schemas.feedback import actions_of
from ulara.schemas.settings import DEFAULT_METHOD, Settings
from ulara.schemas.visitors import visitor_of

_FEWEST_VISITORS = 30
"""With fewer, the normal approximation behind the interval does not hold."""
_FREQUENT_VISITS = 10
"""Preferences seldom move a query's results before it has had about so many visits."""
_FREQUENT = f"queries with {_FREQUENT_VISITS} visits or more, where clicks pay most"
_BIAS = (
    "Each page was reordered before its clicks were learned. Visitors click what is shown high, so "
    "a gain over the order shown is understated, and a loss proves nothing."
)
_HOLDOUT = (
    "To measure the gain in clicks, run a holdout: `ulara experiment start --holdout 0.1 "
    "--against {}`, or `start_experiment(holdout=0.1)`."
)


class _Visit(NamedTuple):
    who: object
    orders: list[list[str]]
    """The page as it was shown, and as the baseline and the default would order it."""
    reciprocal_ranks: list[float]


class _Stream:
    def __init__(self) -> None:
        self.open: OrderedDict[str, _Visit] = OrderedDict()
        self.by_query = Counter[int]()
        self.with_clicks = 0
        self.by_visitor = defaultdict[object, list[float]](lambda: [0.0] * 3)

    def close_oldest(self) -> None:
        _, visit = self.open.popitem(last=False)
        if any(visit.reciprocal_ranks):
            self.with_clicks += 1
            for side, own in enumerate(visit.reciprocal_ranks):
                self.by_visitor[visit.who][side] += own


class ClickObservation:
    """Scores each visit by the reciprocal rank of its highest click."""

    def __init__(self, settings: Settings, engine: LocalEngine) -> None:
        self._settings, self._engine = settings, engine
        self._streams = defaultdict[str, _Stream](_Stream)

    def add(self, group: RequestGroup) -> None:
        """Take feedback that the engine is about to learn from."""
        (feedback,), stream = group.messages, group.stream
        if feedback.judgments is not None or feedback.scores is not None:
            return
        own, identity = self._streams[stream], identity_of(self._settings, stream)
        if not (visit := own.open.get(feedback.request_id) or self._opened(group, own)):
            return
        for item, action in actions_of(feedback):
            if self._settings.action_values.get(action) and identity(item) in visit.orders[0]:
                for side, order in enumerate(visit.orders):
                    rank = 1 / (order.index(identity(item)) + 1)
                    visit.reciprocal_ranks[side] = max(visit.reciprocal_ranks[side], rank)

    def _opened(self, group: RequestGroup, own: _Stream) -> _Visit | None:
        (feedback,), stream = group.messages, group.stream
        labels, planner = self._engine.partition.labels, self._engine.planner
        name = stream, feedback.request_id
        row = rows_in_order([group])[0] if feedback.rankings else labels.requests.find(name)
        if row is None:
            return None
        request, search = labels.batch.one(rankings_of(row)), row.asked
        identity, rankings = identity_of(self._settings, stream), []
        for method in (baseline_of(self._settings.of(stream)), DEFAULT_METHOD):
            items = fused_again(request, row, search, planner.plan_for(stream, method))
            rankings.append({identity(item): rank for rank, item in enumerate(items)})
        shown = list(dict.fromkeys(identity(str(item)) for item in feedback.shown or ()))
        shown = shown or list(rankings[0])[: search.offset + (search.top or USUAL_PAGE)]
        orders = [shown]
        for ranks in rankings:
            # An item that no ranker returned, such as an advert, keeps its place.
            ordered = iter(sorted(filter(ranks.__contains__, shown), key=ranks.__getitem__))
            orders.append([next(ordered) if item in ranks else item for item in shown])
        who = search.visitor or visitor_of(stream, feedback.visitor) or feedback.request_id
        visit = own.open[feedback.request_id] = _Visit(who, orders, [0.0] * 3)
        own.by_query[search.query] += 1
        if len(own.open) > MOST_REQUESTS:
            own.close_oldest()
        return visit

    def report(self, stream: str) -> ClickReport | None:
        """Return the stream's figures, or None if none of its visits had a click."""
        own = self._streams[stream]
        while own.open:
            own.close_oldest()
        if not own.with_clicks:
            return None
        sums, visits = own.by_visitor.values(), own.by_query.total()
        shown, baseline, default = (sum(each) / own.with_clicks for each in zip(*sums, strict=True))
        frequent = sum(n for query, n in own.by_query.items() if query and n >= _FREQUENT_VISITS)
        interval = None
        if len(sums) >= _FEWEST_VISITORS:
            # The error is that of a ratio of two sums, with each visitor as one observation.
            spread = sqrt(sum((each[2] - default / shown * each[0]) ** 2 for each in sums))
            radius = NormalDist().inv_cdf(1 - LEVEL / 2) * spread / (shown * own.with_clicks)
            interval = default / shown - 1 - radius, default / shown - 1 + radius
        return ClickReport(
            visits, own.with_clicks, frequent / visits, shown, baseline, default, interval
        )


def on_clicks(report: StreamReport, clicks: ClickReport) -> Decision:
    """Say what the clicks show. They cannot vouch for items that no page had, so never a switch."""
    default, interval = title(DEFAULT_METHOD), clicks.interval
    figure = (
        f"On the {clicks.visits_with_clicks:,} of {clicks.visits:,} visits that had a click, "
        f"{default} changes the highest click's reciprocal rank by "
        f"{change(clicks.default, clicks.shown)} against the order shown"
    )
    figure += f" (95% interval {interval[0]:+z.1%} to {interval[1]:+z.1%})" if interval else ""
    reasons = [
        f"{figure}, and the baseline by {change(clicks.baseline, clicks.shown)}.",
        _BIAS,
        f"Of the visits, {clicks.frequent_share:.0%} were to {_FREQUENT}.",
        _HOLDOUT.format("rrf" if report.baseline == DEFAULT_METHOD else report.baseline),
    ]
    if interval is None:
        headline = "No decision: too few visitors clicked to tell anything."
    elif interval[0] > 0 and clicks.default >= clicks.baseline:
        headline = f"The clicks favour {default} over the pages that were shown."
    else:
        headline = f"The clicks show no gain for {default}, and cannot show a loss."
    return Decision("undecided", headline, reasons, DEFAULT_METHOD, report.baseline)
