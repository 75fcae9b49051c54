"""A queue's window, while the store is slow to answer."""

from scrapy_visitstate.frontier.hosts.visit_state import Host, HostLimiter, HostQueue
from scrapy_visitstate.frontier.policy import Limits
from scrapy_visitstate.stores.memory import MemoryStore
from tests.frontier.simulation import make_record


def test_record_that_arrives_during_a_load_that_brings_it_is_held_once():
    store = MemoryStore()
    first, second, third = (make_record(store, f"http://a/{number}") for number in range(3))
    urgent = make_record(store, "http://a/urgent", priority=1)
    limiter = HostLimiter("a", Limits())
    queue = HostQueue(
        first.queue, Host("a", limiter, 0.0).new_visit("http://a", 1), limiter, stored=3
    )
    queue.begin_load()
    queue.end_load([first], asked=1, capacity=4)
    queue.begin_load()
    queue.arrive(urgent, capacity=4)
    queue.end_load([urgent, second, third], asked=3, capacity=4)
    assert (queue.window(), len(queue)) == ([urgent, first, second, third], 4)
