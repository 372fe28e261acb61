from hypothesis import given
from hypothesis import strategies as st

from ulara.fusion.batch import Batch
from ulara.kernels.buffers import Buffers
from ulara.kernels.compiled import Kernel
from ulara.kernels.overlap import overlap
from ulara.schemas.messages import Ranking
from ulara.schemas.settings import Settings

ids = st.lists(st.integers(0, 40), max_size=35, unique=True)


def of_first_two(buffers: Buffers) -> float:
    return overlap(buffers, buffers.lists[0], buffers.lists[1])


compiled = Kernel(of_first_two)
Kernel.every.remove(compiled)
batch = Batch(Settings())


@given(ids, ids)
def test_overlap_is_the_shared_part_of_the_shorter_top_twenty(one, other):
    batch.one([Ranking("one", one), Ranking("other", other)])
    shorter = min(len(one), len(other), 20)
    shared = len(set(one[:20]) & set(other[:20]))
    assert compiled.run(batch.buffers) == (shared / shorter if shorter else 0)
