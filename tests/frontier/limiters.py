"""Simulated sites that limit their clients, each a ``server`` for a ``Simulation``."""

import random

from scrapy_visitstate.frontier.lease import FetchResult, Quota
from tests.frontier.simulation import failure

GOOD = FetchResult(responded=True, is_good=True)
KINDS = {429: "throttled", 503: "unavailable"}


class Site:
    def __init__(self, status=429, latency=0.0, noise=0.0, jitter=0.0, seed=0):
        """A request takes up to *jitter* to arrive, and *noise* is the chance of a 503."""
        self._refusal, self._latency = failure(KINDS[status]), latency
        self._noise, self._jitter, self._random = noise, jitter, random.Random(seed)
        self.requests = self.refusals = 0

    def __call__(self, url, time):
        self.requests += 1
        way = 0.001 + self._random.uniform(0, self._jitter)
        duration = way + 0.002 + self._latency * self._random.uniform(0.5, 1.5)
        if self._random.random() < self._noise:
            return failure("unavailable"), way
        if self.admits(url, time + way, time + duration):
            return GOOD, duration
        self.refusals += 1
        return self._refusal, way + 0.001

    def admits(self, url, start, end):
        return True


class LeakyBucket(Site):
    """nginx's limit_req with nodelay. The rate may be a function of the time."""

    def __init__(self, rate, burst=0, **options):
        super().__init__(**options)
        self._rate = rate if callable(rate) else lambda time: rate
        self._burst, self._excess, self._last = burst, 0.0, -1e9

    def admits(self, url, start, end):
        excess = max(0.0, self._excess - self._rate(start) * abs(start - self._last) + 1)
        if excess <= self._burst + 1e-9:
            self._excess, self._last = excess, start
        return excess <= self._burst + 1e-9


class Connections(Site):
    """nginx's limit_conn."""

    def __init__(self, most, **options):
        super().__init__(**options)
        self._most, self._ends = most, []

    def admits(self, url, start, end):
        self._ends = [each for each in self._ends if each > start]
        if has_room := len(self._ends) < self._most:
            self._ends.append(end)
        return has_room


class FixedWindow(Site):
    def __init__(self, quota, window, *, tells=False, **options):
        super().__init__(**options)
        self._quota, self._window, self._tells = quota, window, tells
        self._ends = self._used = 0

    def __call__(self, url, time):
        outcome, duration = super().__call__(url, time)
        quota = Quota(max(0, self._quota - self._used), self._ends - time)
        return outcome._replace(quota=quota if self._tells else None), duration

    def admits(self, url, start, end):
        if start >= self._ends:
            self._ends, self._used = (start // self._window + 1) * self._window, 0
        self._used += 1
        return self._used <= self._quota
