import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from ulara.monitor.log import CHUNK_ROWS, Log
from ulara.monitor.rows import Rows, joined, latest

MOST = 2 * CHUNK_ROWS


def rows(times, rankers):
    """Each value is its row's time, which half precision holds exactly."""
    times, shape = np.array(times, float), (len(times), len(rankers))
    values = np.broadcast_to(times[:, None], shape).astype(np.float32)[None]
    keys = times.astype(np.uint32)
    versions = np.ones(shape, np.uint32)
    return Rows(
        list(rankers), ["x"], [rankers[0]], times, keys, keys[:, None], versions, values, values
    )


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(st.integers(1, 150), st.sampled_from(["a", "ab", "cb"]), st.booleans()),
        min_size=1,
        max_size=8,
    )
)
def test_a_log_keeps_its_latest_rows_through_any_batches_and_restarts(steps):
    log, fields, listed = Log("log", MOST), {}, []
    for count, rankers, restarts in steps:
        log.add(rows(range(len(listed) + 1, len(listed) + count + 1), rankers), MOST)
        listed += [rankers] * count
        fields = {name: v for name, v in (fields | log.changes("s")).items() if v is not None}
        if restarts:
            (log := Log("log", MOST)).restore("s", fields)
    kept = joined(log.chunks)
    assert min(len(listed), MOST) <= len(kept.times) < MOST + CHUNK_ROWS
    times = list(range(len(listed) + 1))[-len(kept.times) :]
    assert kept.times.tolist() == kept.keys.tolist() == kept.segments[:, 0].tolist() == times
    expected = [[time if r in listed[time - 1] else np.nan for r in kept.rankers] for time in times]
    np.testing.assert_array_equal(kept.column("x"), expected)
    np.testing.assert_array_equal(kept.versions > 0, kept.is_listed)


@settings(max_examples=40)
@given(st.lists(st.integers(0, 3), min_size=1, max_size=40), st.integers(1, 50), st.integers(1, 40))
def test_the_latest_rows_do_not_depend_on_the_partitions(owners, most, until):
    times = np.arange(1, len(owners) + 1)
    parts = [rows(times[np.equal(owners, owner)], "ab") for owner in set(owners)]
    found = latest(parts, ["x"], most, until)
    assert found.column("x")[:, 0].tolist() == times[:until][-most:].tolist()
