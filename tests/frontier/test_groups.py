from scrapy_visitstate.frontier.policy import Limits
from scrapy_visitstate.frontier.records import URGENT
from tests.frontier.simulation import make_record

PACED = Limits(concurrency=1, delay=1)


def add(sim, group, names, **fields):
    for name in names:
        record = make_record(sim.store, f"http://a/{name}", **fields)
        record.queue = record.queue._replace(group=group)
        sim.frontier.add(record)


def order(sim):
    return "".join(url.rpartition("/")[2] for url in sim.run().urls())


def test_groups_take_turns_under_their_hosts_delay(simulate):
    sim = simulate(host=PACED)
    add(sim, "first", "abcd")
    add(sim, "second", "12")
    add(sim, "third", "XYZ")
    assert order(sim) == "a1Xb2YcZd"
    assert sim.starts() == list(range(9))


def test_priority_orders_a_group_but_starves_no_other(simulate):
    sim = simulate(host=PACED)
    add(sim, "first", "ab")
    add(sim, "second", "12", priority=5)
    add(sim, "second", "3", priority=9)
    assert order(sim) == "3a1b2"


def test_requests_with_no_group_take_turns_too(simulate):
    sim = simulate(host=PACED)
    add(sim, "", "abc")
    add(sim, "task", "123")
    assert order(sim) == "a1b2c3"


def test_late_group_gets_its_turns_and_no_more(simulate):
    sim = simulate(host=PACED)
    add(sim, "first", "abcdef")
    add(sim.run(2.5), "second", "123")
    assert order(sim) == "abcd1e2f3"


def test_urgent_requests_go_before_all_groups(simulate):
    sim = simulate(host=PACED)
    add(sim, "first", "ab")
    add(sim, "", "12", priority=URGENT)
    assert order(sim) == "12ab"
