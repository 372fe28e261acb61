"""Small logs, and reports on them."""

from itertools import islice

from ulara.replay.compare import Question, compare
from ulara.replay.synthetic import hybrid_search
from ulara.replay.timeline import as_entries
from ulara.schemas.messages import Message, Ranking
from ulara.schemas.settings import Settings

SEARCHES = list(islice(hybrid_search(), 30))
MESSAGES = [each.message for each in SEARCHES]
QRELS = {each.message.request_id: each.judgments for each in SEARCHES}


def message(name, stream="default", **lists):
    return Message(name, [Ranking(ranker, list(items)) for ranker, items in lists.items()], stream)


def report_of(messages, settings=None, **question):
    return compare(as_entries(messages, "a test"), settings or Settings(), Question(**question))


def stream_of(messages, settings=None, **question):
    return report_of(messages, settings, **question).streams["default"]
