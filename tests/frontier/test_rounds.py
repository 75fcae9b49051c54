"""When a job that keeps ending incomplete begins a new round."""

import json

import pytest

from scrapy_visitstate.frontier.rounds import end_of_round, join_round
from scrapy_visitstate.frontier.tables import SUMMARY_TABLE, Table
from scrapy_visitstate.stores.memory import MemoryStore

MINUTE, HOUR = 60, 3600


def rounds_begun(reasons, *, length, pause):
    """The numbers of the runs that begin a round. Only those take ``length``."""
    store, now, begun, last = MemoryStore(), 0.0, [], None
    store.date = lambda: now
    for store.run, reason in enumerate(reasons, 1):
        current = join_round(store)
        assert json.dumps(join_round(store)) == json.dumps(current)  # As for a second worker.
        if current.number != last:
            begun.append(store.run)
            now += length
        Table(store, SUMMARY_TABLE).put("summary", end_of_round(store, current, reason))
        now, last = now + pause, current.number
    return begun


def test_restarts_begin_a_round_less_and_less_often():
    begun = rounds_begun(["login_failed"] * 400, length=MINUTE, pause=10 * MINUTE)
    assert begun[:6] == [1, 4, 7, 13, 25, 49]
    assert max(b - a for a, b in zip(begun, [*begun[1:], 400], strict=True)) <= 12 * 6 + 1


def test_a_long_crawl_is_resumed():
    assert rounds_begun(["feed_error"] * 3, length=72 * HOUR, pause=10 * MINUTE) == [1]


def test_a_nightly_run_always_begins_a_round():
    assert rounds_begun(["pages_lost"] * 5, length=5 * HOUR, pause=19 * HOUR) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("reason", ["shutdown", "disk_full", "closespider_timeout"])
def test_a_run_that_was_cut_short_is_always_resumed(reason):
    assert rounds_begun([reason] * 9 + ["finished"] * 2, length=HOUR, pause=48 * HOUR) == [1, 11]
