"""Sites with any mix of bad pages, outages, limits and bans lose none of their good pages."""

import random
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from scrapy_visitstate.frontier.failures.stated import LONG_WAIT
from scrapy_visitstate.frontier.lease import Purpose, Quota
from scrapy_visitstate.frontier.outcomes import Outcome
from scrapy_visitstate.frontier.policy import Footprint, Limits
from scrapy_visitstate.stores.memory import MemoryStore
from tests.frontier.limiters import GOOD, Connections, FixedWindow, LeakyBucket, Site
from tests.frontier.simulation import CHALLENGE, FORBIDDEN, OK, Simulation, failure
from tests.frontier.stores import LateStore

HOME = "http://a.test/"
ERRORS = {
    **{
        kind: failure(kind)._replace(detail=kind)
        for kind in ("server", "unavailable", "throttled", "timeout")
    },
    "dropped": failure("dropped")._replace(may_be_ban=True),
    "forbidden": FORBIDDEN,
    "challenge": CHALLENGE,
}
BAD_PAGES = ERRORS | {
    "short wait": failure("throttled", 7),
    "long wait": failure("throttled", 3600),
    "error with a wait": failure("server", 120),
}
OUTAGES = [*ERRORS, "connect", "stated", "quota"]


class TroubledSite:
    """A ``server`` for a ``Simulation``. All is drawn from *rng*."""

    def __init__(self, rng):
        self.answers, self.order = {}, []
        for number in range(rng.randint(1, 4)):
            answer = rng.choice([*BAD_PAGES.values()]) if number else GOOD
            folder = rng.choice(["", "p/", f"section{number}/"])
            # Before any page has worked, a wait for all that is queued is just like an API's.
            if folder == "p/" and answer.retry_after > LONG_WAIT:
                folder = "waiting/"
            urls = [f"{HOME}{folder}{len(self.answers) + n}" for n in range(rng.choice([1, 3, 40]))]
            self.answers |= dict.fromkeys(urls, answer)
            self.order.insert(rng.randint(0, len(self.order)), urls)
        self.order = [url for urls in self.order for url in urls]
        if rng.random() < 0.4:
            rng.shuffle(self.order)
        self.has_index = rng.random() < 0.6
        # Challenges from the start, with a home page that is forbidden, are just like a ban.
        homes = [GOOD, OK] if CHALLENGE in self.answers.values() else [GOOD, OK, FORBIDDEN]
        self.answers[HOME] = GOOD if self.has_index else rng.choice(homes)
        self.latency = rng.choice([0.01, 0.1, 1])
        options = {"status": rng.choice([429, 503]), "latency": self.latency}
        self.limiter = rng.choice(
            [
                *[Site(**options)] * 3,
                LeakyBucket(rng.choice([0.4, 1, 2, 10]), rng.choice([0, 5]), **options),
                FixedWindow(rng.choice([5, 50]), rng.choice([1, 10]), **options),
                Connections(rng.choice([1, 2]), **options),
            ]
        )
        # They begin once the site has served a page. Until then, it may simply be dead.
        self.outages, start = [], 0
        for longest in [280, 100][: rng.randint(0, 2)]:
            start += rng.choice([0.05, 0.5, 3, 20])
            kind = rng.choice(OUTAGES)
            # A ban that is over before the next request is just like a forbidden page.
            length = rng.choice([60 if kind == "forbidden" else 15, 60, longest])
            self.outages.append((start, start + length, kind))
            start += length
        self.first_served = None
        #: Each wait that it has stated: the page that it binds, if just one, and from when to when.
        self.waits = []

    def __call__(self, url, time):
        age = -1 if self.first_served is None else time - self.first_served
        for start, end, kind in self.outages:
            if start <= age < end:
                return self._state(None, time, *self._outage(kind, end - age))
        outcome, duration = self.limiter(url, time)
        if outcome != GOOD:
            return outcome, duration
        answer = self.answers[url]
        if answer is GOOD and self.first_served is None and (url != HOME or self.has_index):
            self.first_served = time + duration
        return self._state(url, time, answer, 30 if answer is ERRORS["timeout"] else duration)

    def _outage(self, kind, left):
        if kind in ("stated", "quota"):
            quota = Quota(0, left) if kind == "quota" else None
            return failure("throttled", left)._replace(quota=quota), self.latency
        return ERRORS.get(kind) or failure(kind), 30 if kind == "timeout" else self.latency

    def _state(self, url, time, outcome, duration):
        if outcome.retry_after:
            may_be_settled = url is None and outcome.retry_after > LONG_WAIT and not outcome.quota
            came = time + duration
            self.waits.append((url, came, came + outcome.retry_after, may_be_settled))
        return outcome, duration


def crawl(seed):
    rng = random.Random(seed)
    site = TroubledSite(rng)
    store, footprint = rng.choice(
        [(MemoryStore(), Footprint()), (LateStore(), Footprint(records_per_queue=16, idle_hosts=0))]
    )
    limits = Limits(concurrency=rng.choice([1, 4, 8]), delay=rng.choice([0, 0, 1]))
    simulation = Simulation(
        store, footprint, server=site, host=limits, learns_pace=True, lifo=rng.random() < 0.5
    )
    if site.has_index:
        simulation.add(HOME)
        simulation.run()
    simulation.add(*site.order)
    return site, simulation.run(until=24 * 3600)


def check(seed):
    site, simulation = crawl(seed)
    served = {f.url for f in simulation.fetches if f.outcome is GOOD and f.purpose is Purpose.PAGE}
    good = {url for url in site.order if site.answers[url] is GOOD}
    assert good - served == set()
    assert simulation.fates.keys() >= set(site.order), "The crawl has not ended"
    assert Outcome.PURGED not in simulation.endings().values()
    for url, came, until, may_be_settled in site.waits:
        early = Counter(
            fetch.purpose
            for fetch in simulation.fetches
            if came < fetch.start < until - 1e-6 and url in (None, fetch.url)
        )
        assert early <= Counter({Purpose.CHECK: int(may_be_settled)})


@settings(max_examples=300, derandomize=True, database=None, deadline=None)
@given(seed=st.integers(0, 2**32))
def test_no_good_page_is_lost_and_no_stated_wait_is_broken(seed):
    check(seed)
