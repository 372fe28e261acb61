from collections import deque

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from ulara.learning.distinct import REMEMBERED, DistinctQueries
from ulara.state.position import applied


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 5000), st.sampled_from("kcrx")), max_size=6))
def test_a_key_is_new_unless_it_is_among_the_latest_across_batches_and_restarts(steps):
    rng, memory, fields = np.random.default_rng(0), DistinctQueries(), {}
    order, held = deque(), set()
    for size, then in steps:
        keys, expected = rng.integers(0, 3 * REMEMBERED, size, np.uint32), []
        for key in keys.tolist():
            expected.append(key % 7 > 0 and key not in held)
            if expected[-1]:
                order.append(key)
                held.add(key)
                held.discard(order.popleft() if len(order) > REMEMBERED else None)
        assert memory.admit(keys, keys % 7 > 0).tolist() == expected
        if then == "x":
            memory.clear()
            order, held = deque(), set()
        if then in "cr":
            fields = applied(fields, memory.changes("s"))
        if then == "r":
            memory = DistinctQueries()
            memory.restore("s", fields)
