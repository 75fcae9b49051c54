from scrapy_visitstate.frontier.policy import Limits
from tests.frontier.limiters import GOOD
from tests.frontier.simulation import OK, failure, pages
from tests.frontier.test_orders import give


def one_second(url, time):
    return OK, 1


def hosts(sim):
    return "".join(url.split("/")[2] for url in sim.urls())


def add_sites(sim, **sizes):
    for name, size in sizes.items():
        sim.add(*pages(name, size))


def test_host_gives_way_after_its_share(simulate):
    sim = simulate(server=one_second, max_active_hosts=1, active_share=2)
    add_sites(sim, a=5, b=1, c=3)
    assert hosts(sim.run()) == "aabccaaca"
    assert sim.starts() == list(range(9))


def test_host_goes_on_if_none_waits(simulate):
    sim = simulate(server=one_second, max_active_hosts=2, active_share=2)
    add_sites(sim, a=5, b=5)
    assert sim.run().starts("//a") == sim.starts("//b") == [0, 1, 2, 3, 4]


def test_origins_of_a_host_have_one_place_and_one_share(simulate):
    sim = simulate(server=one_second, max_active_hosts=1, active_share=3)
    sim.add(*pages("a", 2), *pages("a", 2, "https"), *pages("b", 1))
    assert hosts(sim.run()) == "aaaba"


def test_host_keeps_its_place_through_its_delay(simulate):
    sim = simulate(host=Limits(concurrency=1, delay=10), max_active_hosts=1)
    add_sites(sim, a=2, b=1)
    assert (hosts(sim.run()), sim.starts()) == ("aab", [0, 10, 10])


def test_host_that_backs_off_gives_up_its_place(simulate):
    def server(url, time):
        return failure("throttled", 50) if time == 1 else GOOD, 1

    sim = simulate(server=server, max_active_hosts=1, learns_pace=True)
    add_sites(sim, a=2, b=2)
    assert (hosts(sim.run()), sim.starts()) == ("aabba", [0, 1, 2, 3, 52])


def test_host_whose_last_page_must_wait_gives_up_its_place(simulate):
    def server(url, time):
        return failure("throttled", 1000) if time == 0 else OK, 1

    sim = simulate(server=server, max_active_hosts=1)
    add_sites(sim, a=2, b=2)
    assert sim.run().starts("//b") == [8, 9]


def test_host_with_a_long_crawl_delay_gives_up_its_place(simulate):
    def robots(origin, time):
        return b"", 86400 if origin == "http://a" else 0

    sim = simulate(server=one_second, robots=robots, max_active_hosts=1)
    add_sites(sim, a=2, b=2)
    assert sim.run().starts("//b") == [1, 2, 3]


def test_frozen_host_gives_up_its_place(simulate):
    sim = simulate(server=one_second, max_active_hosts=1)
    add_sites(sim, a=5, b=2)
    give(sim.run(0.5), "freeze", "a")
    assert (hosts(sim.run()), sim.starts()) == ("abb", [0, 1, 2])


def test_activate_goes_beyond_the_limit(simulate):
    sim = simulate(server=one_second, max_active_hosts=1)
    add_sites(sim, a=3, b=1, c=1)
    give(sim.run(0.5), "activate", "c")
    assert (sim.run().starts("//c"), sim.starts("//b")) == ([0.5], [3])
