from scrapy_visitstate.frontier.policy import Limits
from tests.frontier.simulation import OK, failure, pages
from tests.frontier.test_orders import give

RESTING = Limits(concurrency=1, rest=10)


def one_second(url, time):
    return OK, 1


def test_rest_comes_after_the_burst(simulate):
    sim = simulate(host=RESTING, server=one_second, keepalive_time=2.5)
    sim.add(*pages("a", 7))
    assert sim.run().starts() == [0, 1, 2, 13, 14, 15, 26]


def test_no_fetch_starts_at_the_very_end_of_a_burst(simulate):
    sim = simulate(host=RESTING, server=one_second, keepalive_time=2)
    sim.add(*pages("a", 3))
    assert sim.run().starts() == [0, 1, 12]


def test_address_stays_with_its_host_for_the_burst(simulate):
    sim = simulate(
        address=RESTING, dns=lambda name, time: ["shared"], server=one_second, keepalive_time=1.5
    )
    sim.add(*pages("a", 3), *pages("b", 3))
    assert (sim.run().starts("//a"), sim.starts("//b")) == ([0, 1, 24], [12, 13, 35])


def test_delay_holds_within_a_burst(simulate):
    sim = simulate(host=Limits(concurrency=1, delay=2, rest=10), keepalive_time=5)
    sim.add(*pages("a", 4))
    assert sim.run().starts() == [0, 2, 4, 14]


def test_request_that_arrives_in_time_joins_the_burst(simulate):
    sim = simulate(host=RESTING, keepalive_time=5)
    # It keeps the host in memory, however small that is.
    give(sim, "freeze", "https://a")
    sim.add("https://a/")
    for number, delay in enumerate([0, 4, 6]):
        sim.add(f"http://a/{number}", delay=delay)
    assert sim.run().starts() == [0, 4, 14]


def test_other_origin_of_the_host_has_no_part_in_the_burst(simulate):
    sim = simulate(host=RESTING, server=one_second, keepalive_time=5)
    sim.add("http://a/0", "https://a/0", "http://a/1")
    assert (sim.run().starts("http:"), sim.starts("https:")) == ([0, 1], [12])


def test_failure_ends_the_burst(simulate):
    def server(url, time):
        return failure("server") if url.endswith("/1") else OK, 1

    sim = simulate(host=RESTING, server=server, keepalive_time=100, bound=0)
    sim.add(*pages("a", 4))
    assert sim.run().starts() == [0, 1, 12, 13]


def test_closed_connection_ends_the_burst(simulate):
    def server(url, time):
        return OK._replace(connection_closed=url.endswith("/1")), 1

    sim = simulate(host=RESTING, server=server, keepalive_time=100)
    sim.add(*pages("a", 4))
    assert sim.run().starts() == [0, 1, 12, 13]


def test_crawl_delay_forbids_bursts(simulate):
    sim = simulate(host=RESTING, robots=lambda origin, time: (b"", 1), keepalive_time=100)
    sim.add(*pages("a", 2))
    assert sim.run().starts() == [0, 10, 20]
