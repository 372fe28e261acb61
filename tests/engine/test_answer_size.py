import pytest
from hypothesis import given
from hypothesis import strategies as st

from ulara import InvalidMessageError
from ulara.engine.answer_size import answer_bytes, check_answer_size
from ulara.engine.local import LocalEngine
from ulara.engine.output import fuse_one
from ulara.schemas.codec import encode
from ulara.schemas.messages import Message, Ranking
from ulara.schemas.settings import Settings

IDS = st.one_of(st.text(min_size=1, max_size=300), st.integers(-(2**63), 2**63 - 1))
LISTS = st.dictionaries(
    st.text(min_size=1, max_size=100), st.none() | st.lists(IDS, max_size=30), min_size=1
)


@pytest.fixture(scope="module")
def engine():
    return LocalEngine(Settings(method="rrf"))


def arguments(engine, lists, **fields):
    rankings = [Ranking(name, items, failed=items is None) for name, items in lists.items()]
    message = Message("r", rankings, **fields)
    return engine.batch.one(rankings), message, engine.planner.plan("default")


@given(LISTS, st.none() | st.integers(1, 40), st.booleans())
def test_no_answer_is_larger_than_was_worked_out(engine, lists, top, explain):
    request = arguments(engine, lists, top=top, explain=explain)
    assert answer_bytes(*request) >= len(encode(fuse_one(*request)))


@pytest.mark.parametrize("explain", [False, True])
def test_the_bound_is_close(engine, explain):
    lists = {f"ranker-{r}": [f"document-{r + 3 * i}" for i in range(200)] for r in range(8)}
    request = arguments(engine, lists, explain=explain)
    assert answer_bytes(*request) < 1.4 * len(encode(fuse_one(*request)))


def test_explaining_256_lists_of_500_is_refused_unless_top_is_set(engine):
    lists = {f"r{r}": [f"{r}-{i}" for i in range(500)] for r in range(256)}
    with pytest.raises(InvalidMessageError, match="max_answer_bytes"):
        check_answer_size(*arguments(engine, lists, explain=True))
    with pytest.raises(InvalidMessageError, match="max_answer_bytes"):
        check_answer_size(*arguments(engine, lists, explain=True, top=1, offset=100_000))
    check_answer_size(*arguments(engine, lists, explain=True, top=1000))
    check_answer_size(*arguments(engine, lists))
