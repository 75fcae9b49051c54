"""Repeats the logins that a spider makes from ``start()``, before a job's other pages are fetched.

Scrapy sends every start request with ``dont_filter`` in every run. A job sends each once, so it
notes those that have opened a session. A later run, or another worker, takes their steps again when
it first needs a page of that site.
"""

from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from functools import partial
from itertools import count
from typing import Any

from scrapy import Request, signals
from scrapy.http import Response

from ...common.containers import Hook
from ...common.domains import registered_domain
from ...common.logs import get_logger
from ...common.origins import target_of_url
from ...engine.download.download import Download, Owner
from ...engine.download.processors import Admission, Drop, Processor, Withdrawn
from ...engine.intake.requests import EVERY_RUN
from ...engine.loop import answer_of, in_background, sleep
from ...engine.meta import TRAIL
from ...engine.records import is_seed
from ...engine.runtime import Runtime
from ...frontier.crawl_log import for_log
from ...frontier.store import RowKey
from ..cookies.jars import new_session
from .login import LoginFailed
from .steps import page_of, take_steps
from .stops import LoginStops
from .trails import Trail, Trails, presents_credentials, step_of

logger = get_logger(__name__)

#: Only so many start requests may be logins.
FIRST_SEEDS = 100
#: How long a site's pages wait for ``start()`` to yield its login, or to make one by itself.
LONGEST_WAIT = 60.0
_POLL = 0.05
#: What a callback has given, and for which response.
_Output = tuple[Any, Response]


class StartLogins(Processor):
    def __init__(self, runtime: Runtime, declared: frozenset[str], stops: LoginStops) -> None:
        """``declared`` are the hosts that have a ``Login``."""
        self._runtime = runtime
        self._crawler = runtime.crawler
        self._policy = runtime.policy
        self._driver = runtime.driver
        self._internals = runtime.internals
        self._maker = runtime.maker
        self._round = runtime.round.number
        self._declared = declared
        self._stops = stops
        self._clock = self._driver.frontier.clock
        self._trails = Trails(self._driver.frontier.store)
        #: This run's own start requests. A stored one might have an old password.
        self._seeds: dict[str, Request] = {}
        #: By seed: how many steps this process has taken, who waits for them, and why they failed.
        self._taken: dict[str, int] = {}
        self._under_way: dict[str, Hook[[None]]] = {}
        self._failures: dict[str, str] = {}
        self._stopped_hosts: set[str] = set()
        self._start_downloads = False
        self._start_ends = self._clock() + LONGEST_WAIT
        self._internals.watch_callbacks()
        self._crawler.signals.connect(self._started, signals.engine_started)

    def has_work(self) -> bool:
        return bool(self._under_way)

    def admit(
        self, request: Request, predecessor: Download | None, terms: Admission
    ) -> Admission | Drop:
        """Give a request its trail, if it may be a step of a login."""
        if predecessor is not None:  # A redirect or a retry is the same step.
            return terms
        request.meta.pop(TRAIL, None)
        if (source := self._internals.yielding_request) is not None:
            if TRAIL in source.meta:
                self._trails.extend(source, request)
        elif len(self._seeds) < FIRST_SEEDS and request.dont_filter and is_seed(request):
            return self._admit_seed(request) or terms
        return terms

    def rows(self, download: Download) -> list[RowKey]:
        return self._trails.rows(download)

    def sending(self, download: Download) -> None:
        if download.owner in (Owner.DIRECT, Owner.LOGIN) and self._internals.is_before_first_seed():
            self._start_downloads = True

    def hold(self, download: Download) -> Awaitable[None] | None:
        request, host = download.request, download.record.queue.host
        trails = self._trails.for_domain(registered_domain(host)) if host else []
        if trails and TRAIL in request.meta:
            own = Trail(*request.meta[TRAIL])
            if own.steps == [step_of(request)]:  # It takes the first step itself.
                trails = [each for each in trails if each.seed != own.seed]
        if trails and request.meta.get("is_start_request"):
            # In a new round, the other seeds are queued too, in the spider's own order.
            trails = [each for each in trails if each.is_login or each.round == self._round]
        if host in self._stopped_hosts:  # It has been unfrozen.
            self._stopped_hosts.remove(host)
            for each in trails:
                if self._failures.pop(each.seed, None):
                    del self._taken[each.seed]
        trails = [each for each in trails if not self._is_done(each)]
        return self._wait_for(trails, host) if trails or self._is_start_logging_in() else None

    def left_middlewares(self, download: Download) -> None:
        is_step = download.is_from_queue and TRAIL in download.request.meta
        if is_step and (trail := self._trails.learn(download)) is not None:
            self._taken[trail.seed] = max(self._taken.get(trail.seed, 0), len(trail.steps))

    def _started(self) -> None:
        self._start_ends = self._clock() + LONGEST_WAIT

    def _admit_seed(self, request: Request) -> Drop | None:
        host = target_of_url(request.url).host
        if not host or host in self._declared:
            return None
        jar = repr(request.meta.get("cookiejar"))
        seed = f"{self._maker.fingerprint(request).hex()} {jar}"
        own = Trail(
            seed, len(self._seeds), registered_domain(host), jar, self._round, [step_of(request)]
        )
        known = next(filter(partial(_is_same_seed, own), self._trails.for_domain(own.domain)), own)
        is_new = known.seed not in self._seeds
        self._seeds.setdefault(known.seed, request.copy())
        if is_new and known.is_login and self._is_sent_anyway(known):
            # From the queue, its form could be taken for a duplicate, or come after other pages.
            self._begin(known)
            return Drop("its login is being repeated")
        if is_new and known.seed != seed:
            return Drop("the job has had this login, with other values")
        request.meta[TRAIL] = list(own)
        return None

    def _is_start_logging_in(self) -> bool:
        """Whether ``start()`` has downloaded something before its first request, as to log in."""
        is_opening = self._start_downloads and self._internals.is_before_first_seed()
        return is_opening and self._clock() < self._start_ends

    def _is_due(self, trail: Trail) -> bool:
        return self._taken.get(trail.seed, 0) < len(trail.steps)

    def _is_done(self, trail: Trail) -> bool:
        is_open = trail.seed in self._under_way or trail.seed in self._failures
        return not (is_open or self._is_due(trail))

    def _is_sent_anyway(self, trail: Trail) -> bool:
        """Whether this run would send the seed even if it were no login."""
        return trail.round != self._round or bool(self._seeds[trail.seed].meta.get(EVERY_RUN))

    async def _wait_for(self, trails: list[Trail], host: str) -> None:
        await self._while(self._is_start_logging_in)
        for trail in trails:
            self._begin(trail)
            if trail.seed in self._under_way:
                await answer_of(self._under_way[trail.seed].add)
            if trail.seed in self._failures:
                self._stop(host, trail)
                raise Withdrawn("Its site's login has failed")
        if self._internals.is_closing:
            raise Withdrawn("The crawl is closing")

    async def _while(self, condition: Callable[[], bool]) -> None:
        while condition() and not self._internals.is_closing:
            await sleep(_POLL)

    def _stop(self, host: str, trail: Trail) -> None:
        if host not in self._stopped_hosts:
            self._stopped_hosts.add(host)
            tries = self._policy.rules["login"].retries + 1
            self._stops.stop(host, self._failures[trail.seed], tries)

    def _begin(self, trail: Trail) -> None:
        if self._is_due(trail) and trail.seed not in self._under_way:
            self._taken[trail.seed] = len(trail.steps)
            self._under_way[trail.seed] = Hook()
            in_background(self._repeat(trail))

    async def _repeat(self, trail: Trail) -> None:
        def may_come() -> bool:
            has_room = self._internals.is_reading_start() and len(self._seeds) < FIRST_SEEDS
            return has_room and trail.seed not in self._seeds and self._clock() < self._start_ends

        try:
            await sleep(0)
            await self._while(may_come)
            if trail.seed in self._seeds:
                await self._log_in(self._seeds[trail.seed], trail)
        finally:
            self._under_way.pop(trail.seed)(None)
            self._driver.attend()

    async def _log_in(self, seed: Request, trail: Trail) -> None:
        page = for_log(seed.url.partition("?")[0])
        try:
            outputs = await self._try_steps(seed, trail)
        except Withdrawn:
            return
        except LoginFailed as error:
            if not trail.is_login:
                logger.warning("%s has set a cookie in this job, and now fails: %s", page, error)
                return
            self._failures[trail.seed] = for_log(f"{error}, on the way from {page}")
            self._stop(target_of_url(seed.url).host, trail)
            return
        is_sent_anyway = trail.is_login and self._is_sent_anyway(trail)
        for output, response in outputs:
            if is_sent_anyway or _may_be_new(output, trail):
                await self._internals.take_output(output, response)
        if is_sent_anyway:
            self._trails.renew(trail._replace(round=self._round))

    async def _try_steps(self, seed: Request, trail: Trail) -> list[_Output]:
        rule = self._policy.rules["login"]
        failures = 0
        while True:
            self._crawler.stats.inc_value("visitstate/logins")
            try:
                return await self._take_steps(seed, trail)
            except LoginFailed as error:
                if failures >= rule.retries or not trail.is_login:
                    raise
                logger.warning("A login has failed, and will be tried again: %s", error)
            until = self._clock() + self._policy.retry_wait(rule, failures)
            await self._while(partial(self._is_before, until))
            failures += 1

    def _is_before(self, time: float) -> bool:
        return self._clock() < time

    async def _take_steps(self, seed: Request, trail: Trail) -> list[_Output]:
        """Return all that the callbacks give, but for the steps themselves."""
        outputs: list[_Output] = []
        counts = count(1)

        async def following(request: Request, response: Response) -> list[Request]:
            taken = next(counts)
            is_last = taken == len(trail.steps)
            if is_last and response.status >= 400:
                raise LoginFailed(f"HTTP {response.status} from {page_of(response.url)}")
            so_far = trail._replace(round=self._round, steps=trail.steps[:taken], is_login=False)
            response.meta[TRAIL] = list(so_far)
            given = await self._internals.outputs_for(response)
            steps = [] if is_last else [_next_step(given, trail.steps[taken], response)]
            outputs.extend((each, response) for each in given if each not in steps)
            return steps

        own_jar = seed.meta.get("cookiejar")
        session = new_session(self._runtime, own_jar) if trail.is_login else nullcontext(own_jar)
        async with session as jar:
            await take_steps(self._runtime, seed, following, jar)
        return outputs


def _is_same_seed(own: Trail, known: Trail) -> bool:
    """Whether two trails have one start request. A login's values may differ between runs."""
    is_in_its_place = (known.place, known.jar, known.steps[0]) == (own.place, own.jar, own.steps[0])
    return known.seed == own.seed or (known.is_login and is_in_its_place)


def _next_step(outputs: list[Any], step: str, response: Response) -> Request:
    requests = [each for each in outputs if isinstance(each, Request)]
    same = [each for each in requests if step_of(each) == step]
    # The address of a form may be new each time.
    forms = [each for each in requests if presents_credentials(each)]
    if not (same or forms):
        raise LoginFailed(
            f"HTTP {response.status} from {page_of(response.url)}, whose callback has not given "
            "the next step"
        )
    return (same or forms)[0]


def _may_be_new(output: object, trail: Trail) -> bool:
    """Whether the job may lack this output, as when it was stopped in the midst of the login."""
    if not isinstance(output, Request):
        return False
    is_next_step = trail.steps[-1].startswith("GET ") and presents_credentials(output)
    return is_next_step or not output.dont_filter
