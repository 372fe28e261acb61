"""A late click finds a fair share of the requests, and memory does not grow for it."""

import tracemalloc

import pytest

from ulara.feedback.request_buffer import MOST_REQUESTS, RequestBuffer
from ulara.feedback.request_rows import Row


def send(buffer, numbers, rate, size=lambda _: 100, chunk=500):
    for start in range(0, len(numbers), chunk):
        some = numbers[start : start + chunk]
        rows = [Row(at, f"s{n % 2}", str(n), None, bytearray(size(n))) for at, n in enumerate(some)]
        buffer.add(rows, [number / rate for number in some])
    return buffer


def found(buffer, numbers):
    return [n for n in numbers if buffer.find((f"s{n % 2}", str(n)))]


def test_slow_traffic_keeps_exactly_the_latest():
    buffer = send(RequestBuffer(2**25), range(15_000), rate=10)
    assert found(buffer, range(15_000)) == list(range(15_000 - MOST_REQUESTS, 15_000))


def test_fast_traffic_keeps_the_latest_and_an_even_sample_of_five_minutes():
    rate, total = 400, 400 * 450
    buffer = send(RequestBuffer(2**25), range(total), rate, lambda n: 500 if n % 3 else 10)
    held = [int(row[2]) for row in buffer.rows()]
    assert len(held) <= MOST_REQUESTS
    assert len(found(buffer, range(total - 5000, total))) == 5000
    sample = [number for number in held if number < total - 5000]
    assert found(buffer, sample) == sample
    for age in range(30, 300, 30):
        assert sum(age <= (total - number) / rate < age + 30 for number in sample) > 300
    assert sum(n % 2 for n in sample) / len(sample) == pytest.approx(1 / 2, abs=0.03)
    assert sum(n % 3 == 0 for n in sample) / len(sample) == pytest.approx(1 / 3, abs=0.03)


def test_what_is_kept_does_not_depend_on_the_batches_and_fits_the_bytes():
    one, other = (send(RequestBuffer(20_000), range(3000), 20, chunk=n) for n in (1, 700))
    assert one.rows() == other.rows()
    assert 15_000 < sum(len(row[4]) for row in one.rows()) <= 20_000
    while one.size:
        one.shrink()
    assert one.rows() == []


def test_a_reused_id_never_finds_its_earlier_lists():
    buffer = send(RequestBuffer(20_000), range(50), 1)
    rows = [Row(n, f"s{n % 2}", str(n), "again", bytearray(100)) for n in range(3000)]
    buffer.add(rows[::-1] + rows[50:], [60.0] * 3000)
    assert {row[3] for row in buffer.rows()} == {"again"}


def test_requests_are_found_while_their_run_is_being_passed_on():
    buffer = RequestBuffer(2000)
    for start in range(0, 70, 7):
        some = range(start, start + 7)
        buffer.add([Row(0, "s", str(n), f"q{n}", bytearray([n] * 100)) for n in some], [1.0])
        for n in range(max(start - 3, 0), start + 7):
            assert buffer.find(("s", str(n))) == Row(
                0, "s", str(n), f"q{n}", bytearray([n] * 100), time=1.0
            )


@pytest.mark.parametrize("chunk", [1, 500])
def test_size_is_near_the_memory_taken_whatever_the_batches(chunk):
    tracemalloc.start()
    try:
        buffer = send(RequestBuffer(2**25), range(3000), rate=10, chunk=chunk)
        assert found(buffer, [0]) == [0]
        size, before = buffer.size, tracemalloc.get_traced_memory()[0]
        del buffer
        freed = before - tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert size == pytest.approx(freed, rel=0.2)
