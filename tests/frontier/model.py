"""What the limits allow, worked out from a log of fetches and not from the frontier's clocks."""

from dataclasses import dataclass

from scrapy_visitstate.common.containers import NEVER, PAST

ADDRESSES = {"a": "x", "b": "x", "c": "x", "d": "y"}


@dataclass(eq=False)
class Use:
    """One lease's use of the network. With no start, it is a reservation."""

    host: str
    origin: str
    limiter: str
    start: float | None = None
    end: float | None = None
    answered: bool = False


class Model:
    def __init__(self, limiters, address):
        self.limiters, self.address = limiters, address
        self.uses = []
        self.crawl_delays = {}
        self.throttled_until = {}

    def opens_at(self, host, limiter, *, planning):
        uses = [use for use in self.uses if planning or use.start is not None]
        on_address = [use for use in uses if ADDRESSES[use.host] == ADDRESSES[host]]
        times = [
            _gate_opens_at([use for use in uses if use.limiter == limiter], self.limiters[limiter]),
            _gate_opens_at(on_address, self.address),
            self.throttled_until.get(host, PAST),
        ]
        delays = [delay for (name, _), delay in self.crawl_delays.items() if name == host]
        if delay := max(delays, default=0):
            times += [_end(use) + delay for use in uses if use.host == host]
        return max(times)


def _end(use):
    return NEVER if use.end is None else use.end


def _gate_opens_at(uses, limits):
    frees = sorted(_end(use) + limits.rest for use in uses)
    times = (
        [PAST, *frees[-limits.concurrency :][:1]] if len(frees) >= limits.concurrency else [PAST]
    )
    if limits.delay:
        times += [NEVER if use.start is None else use.start + limits.delay for use in uses]
    return max(times)
