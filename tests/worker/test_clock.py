import time

import pytest
from confluent_kafka import TIMESTAMP_CREATE_TIME, TIMESTAMP_LOG_APPEND_TIME

from ulara.worker.clock import PartitionClock


def stamps(kind, *seconds):
    return [(kind, int(1000 * each)) for each in seconds]


def test_a_backlog_keeps_its_own_times_which_never_fall():
    clock = PartitionClock(0)
    assert clock.read(stamps(TIMESTAMP_CREATE_TIME, 10, 12, 11, -0.001)) == [10, 12, 12, 12]


def test_a_producers_stamp_from_the_future_does_not_move_a_backlog():
    future = time.time() + 3600
    times = PartitionClock(0).read(stamps(TIMESTAMP_CREATE_TIME, 10, future, 10.2))
    assert times == [10, 10, 10.2]


def test_an_idle_clock_runs_on_from_a_broker_that_is_behind_ours():
    clock, behind = PartitionClock(0), int(time.time()) - 2
    clock.read(stamps(TIMESTAMP_LOG_APPEND_TIME, behind))
    assert clock.when_idle(time.monotonic() + 0.25) == pytest.approx(behind + 0.25, abs=1)


def test_the_end_of_an_old_backlog_is_not_waited_for():
    clock = PartitionClock(0)
    clock.read(stamps(TIMESTAMP_LOG_APPEND_TIME, 10))
    assert clock.when_idle(time.monotonic()) > time.time() - 60
