"""Whatever object a ranker returns, the result is the right order or a clear error.

Each example starts from a known ranking. It is written in some form, which may be a mistaken one,
and is then wrapped in any containers, known or not.
"""

from collections import OrderedDict, deque, namedtuple
from dataclasses import make_dataclass
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict

from ulara import Aggregator, InvalidMessageError


class Model(BaseModel):
    """It iterates as pairs of a name and a value, as Qdrant's responses do."""

    model_config = ConfigDict(extra="allow")


class Record:
    """It iterates as its fields' names, as Pinecone's responses do."""

    def __init__(self, **fields):
        vars(self).update(fields)

    def __iter__(self):
        return iter(vars(self))

    def __getitem__(self, name):
        return vars(self)[name]

    def __len__(self):
        return len(vars(self))


def as_named_tuple(**fields):
    return namedtuple("Row", fields)(**fields)


def as_dataclass(**fields):
    return make_dataclass("Row", fields)(**fields)


RECORDS = st.sampled_from([dict, OrderedDict, SimpleNamespace, Model, Record, as_named_tuple])
SEQUENCES = st.sampled_from([list, tuple, deque, iter])
PLACES = st.sampled_from(["hits", "matches", "points", "groups", "result", "data", "ids", "docs"])


@st.composite
def written(draw, ids, scores):
    record, pair = draw(RECORDS), draw(st.sampled_from([tuple, list]))
    pairs = list(zip(ids, scores, strict=True))
    forms = [
        lambda: ids,
        lambda: [record(id=item, score=score) for item, score in pairs],
        lambda: [record(id=item, distance=-score) for item, score in pairs],
        lambda: [record(key=item, value=score) for item, score in pairs],
        lambda: list(map(pair, pairs)),
        lambda: [pair(each[::-1]) for each in pairs],
        lambda: [pair((item, str(score))) for item, score in pairs],
        lambda: [pair((record(id=item), score)) for item, score in pairs],
        lambda: [pair((score, record(id=item))) for item, score in pairs],
        lambda: [pair((item, "title", score)) for item, score in pairs],
        lambda: dict(draw(st.permutations(pairs[1:])) + pairs[:1]),
        lambda: dict(pairs).items(),
        lambda: dict(pairs).values(),
        lambda: pair((ids, scores)),
        lambda: pair((scores, ids)),
        lambda: record(ids=ids, scores=scores),
        lambda: record(id=ids[0], score=scores[0]),
        lambda: np.array(ids),
        lambda: np.array(scores),
        lambda: (np.array([scores]), np.array([ids])),
        lambda: pd.Series(scores, ids),
        lambda: pd.DataFrame({"id": ids, "score": scores}),
        lambda: set(ids),
        lambda: " ".join(map(str, ids)),
    ]
    return draw(st.sampled_from(forms))()


@st.composite
def cases(draw):
    numbers = draw(st.lists(st.integers(10, 99), min_size=1, max_size=4, unique=True))
    ids = list(map(draw(st.sampled_from([int, str, "d{}".format])), numbers))
    scores = [4.5 - place for place in range(len(ids))]
    results = draw(written(ids, scores))
    if type(results) is list and type(results[0]) is not list:
        results = draw(SEQUENCES)(results)
    for _ in range(draw(st.integers(0, 2))):
        if draw(st.booleans()):
            results = draw(RECORDS | st.just(as_dataclass))(**{draw(PLACES): results}, took=3)
        # One text in a list is an id, and one hit in a list is a shorter ranking.
        elif isinstance(results, list | deque):
            results = [results] * draw(st.integers(1, 2))
    return list(map(str, ids)), results


@pytest.fixture(scope="module")
def aggregator():
    return Aggregator(method="rrf")


@settings(max_examples=1000)
@given(case=cases())
def test_the_result_is_the_right_order_or_a_clear_error(aggregator, case):
    ids, results = case
    try:
        fused = aggregator.fuse({"A": results})
    except InvalidMessageError as error:
        message = str(error)
    else:
        assert fused.items == ids
        return
    assert message.startswith("ranker 'A': ")
    assert any(advice in message for advice in ("pass", "name the field", "not a ranking", "put"))
