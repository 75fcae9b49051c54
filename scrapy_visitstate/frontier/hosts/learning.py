"""Learns the pace that a host or an address accepts, from the requests that it refuses.

It works in rounds, each from one refusal to the next. A round begins with a delay that the last
one has shown to be enough, and shortens it with each answer. The first does so quickly. As in
CUBIC (RFC 9438), later ones linger near the last limit, and speed up once they are well past it.
"""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

from ...common.containers import NEVER, PAST

#: A quick round begins at this delay.
FIRST_DELAY = 0.6
#: In a quick round, each answer shortens the delay by this factor.
QUICK_STEP = 0.84
#: A round begins this far above the delay that was refused, or above the last round's mean.
MARGIN = 1.06
MEAN_MARGIN = 1.03
#: A burst hides the limit for a while, so there the delay may have to rise this much.
BURST_MARGIN = 1.6
#: The answers that a round is planned for: twice as many as the last one had, within these bounds.
SHORT_ROUND = 15
LONG_ROUND = 400
LEAST_DELAY = 0.001
MOST_DELAY = 60.0
#: A ban costs far more than a refusal, so the round after it begins slower and lasts longer.
BAN_DELAY = 0.25
BAN_ROUND = 4000
#: By a number of latest fetches, how many different URLs among them may be refused by chance.
CHANCE = {5: 2, 50: 7, 400: 20}
#: What has been learned fades by half in a day, and is gone after a week.
HALF_LIFE = 86400.0
MAX_AGE = 7 * 86400.0


class Start(NamedTuple):
    """How things stood when a fetch began."""

    time: float
    #: The learned delay, and the true time since the start before it.
    delay: float
    gap: float
    #: The fetches under way, with this one.
    overlap: int


class LearnedRate(NamedTuple):
    """What is stored of a ``LearnedPace``, as a list. A concurrency of 0 is no limit."""

    delay: float
    concurrency: int
    cause: str
    last_used: float
    #: The answers that its round still has planned, or 0 in a quick round.
    answers_left: int

    def faded(self, now: float) -> LearnedRate | None:
        age = max(0.0, now - self.last_used)
        return None if age > MAX_AGE else self._replace(delay=self.delay * 0.5 ** (age / HALF_LIFE))

    def __str__(self) -> str:
        limits = []
        if self.delay:
            limits.append(f"one request in {self.delay:.3g} s")
        if self.concurrency:
            limits.append(f"{self.concurrency} at a time")
        return f"{' and '.join(limits)} ({self.cause})"


class LearnedPace:
    """The delay and concurrency that a host or an address has learned since its first refusal."""

    def __init__(self) -> None:
        self.delay = 0.0
        self.concurrency = 0
        self.cause = ""
        self.last_start = PAST
        #: The refusals since the last answer. Those that were under way together count once.
        self.misses = 0
        self._unused: LearnedRate | None = None
        #: The delay from the last start to the next, which is not shortened once it is planned for.
        self._in_force = 0.0
        self._fetches = 0
        #: The limit lies between the last delay that was surely refused and one that is proved.
        self._too_short = 0.0
        self._proved = NEVER
        #: How many lone refusals have come that pace does not explain.
        self._unexplained = 0
        #: The latest refusals: the number of the fetch, and its URL.
        self._refusals: deque[tuple[int, str]] = deque(maxlen=max(CHANCE.values()) + 1)
        #: For the latest fetches that were paced, their overlap and whether they were refused.
        self._overlaps: deque[tuple[int, bool]] = deque(maxlen=50)
        self._shortest_accepted = NEVER
        self._widen_after = 2 * SHORT_ROUND
        #: Of the last round that had answers, how many, and when it began.
        self._last_round = 0, PAST
        self._begin_round(0.0, 0, PAST)

    @classmethod
    def recall(cls, rate: LearnedRate, now: float) -> LearnedPace | None:
        if (faded := rate.faded(now)) is None:
            return None
        pace = cls()
        pace._begin_round(faded.delay, rate.answers_left, now)
        pace.concurrency = rate.concurrency
        pace.cause = rate.cause
        pace._unused = rate
        pace.last_start = rate.last_used
        return pace

    @property
    def is_active(self) -> bool:
        return bool(self.cause)

    @property
    def rate(self) -> LearnedRate | None:
        if self._unused is not None or not (self.delay or self.concurrency):
            return self._unused
        delay = min(self._first_delay, self.delay * MARGIN)
        left = max(self._planned - self._answers, _least_round(delay)) if self._planned else 0
        return LearnedRate(round(delay, 4), self.concurrency, self.cause, self.last_start, left)

    def opens_at(self, fetching: int, reserved: int) -> float:
        if (self._in_force and reserved) or 0 < self.concurrency <= fetching + reserved:
            return NEVER
        return self.last_start + self._in_force

    def start(self, now: float, overlap: int) -> Start:
        start = Start(now, self._in_force, now - self.last_start, overlap)
        self.last_start = now
        self._in_force = self.delay
        self._unused = None
        return start

    def answered(self, start: Start, now: float) -> None:
        self._fetches += 1
        if not self.is_active or start.time < self._began:
            return
        if self.misses > 1:
            self._recover(start)
        self.misses = 0
        self._answers += 1
        self._total_delay += start.delay
        if self._answers > 1:  # The site does not count the refusal before the first.
            self._shortest_accepted = min(self._shortest_accepted, start.gap)
        self._overlaps.append((start.overlap, False))
        if self._planned:
            progress = self._answers / self._planned
            self.delay = self._first_delay / (1 + 0.06 * progress + 0.02 * progress**5)
        else:
            self.delay *= QUICK_STEP
        if self.delay >= LEAST_DELAY:
            return
        self.delay = 0.0
        if self.concurrency and self._answers >= self._widen_after:
            self._widen(now)
        elif self._answers >= LONG_ROUND:
            self.cause = ""

    def note_refusal(self, url: str) -> bool:
        """Count a refusal, and return whether there have been too many for chance."""
        self._fetches += 1
        last = self._refusals[-1][0] if self._refusals else 0
        if not self.is_active and self._fetches > last + SHORT_ROUND:
            self._unexplained += 1
        self._refusals.append((self._fetches, url))
        return any(
            len({url for number, url in self._refusals if number > self._fetches - count}) > most
            for count, most in CHANCE.items()
        )

    def begin(self, start: Start, delay: float, cause: str, now: float, *, burst: bool) -> None:
        """Start slowing down, with a quick round.

        ``burst`` says that the site has accepted several requests at the pace that it now refuses.
        """
        self.cause = cause
        self.last_start = max(self.last_start, start.time)
        self._last_round = (0, PAST)
        self._shortest_accepted = 0.0 if burst else NEVER
        self._refusals.clear()
        self._begin_round(delay, 0, now)

    def refused(self, start: Start, cause: str, now: float, *, is_sure: bool) -> None:
        """End the round for a refusal, and begin a slower one.

        Unless ``is_sure``, the refusal may be put down to chance, and change nothing.
        """
        if start.time < self._began:
            return  # It went out at a pace that has been given up since.
        answers = self._answers
        self.cause = cause
        is_sure = is_sure or self.misses > 0
        # On a site that also fails by chance, a lone refusal counts only near the known limit.
        doubtful = self._too_short * MEAN_MARGIN if self._unexplained > 1 else self._proved
        if not is_sure and start.delay >= doubtful:
            self._unexplained += 1
            return
        self._overlaps.append((start.overlap, True))
        if self._is_too_many(start.overlap):
            self.concurrency = start.overlap - 1
            self._begin_round(self.delay, 0, now)
            return
        self.concurrency = 0
        self.misses += 1
        self._too_short = start.delay if is_sure else 0.0
        if is_sure:
            self._proved = NEVER
            self._refusals.clear()
        if not answers:
            least = self._mean_since_last_round(now) if self.misses > 2 else LEAST_DELAY
            self._begin_round(max(2 * start.delay, min(least, FIRST_DELAY)), self._planned, now)
            return
        delay = min(self._enough(start, now), self._proved * MARGIN)
        if self._planned and answers >= SHORT_ROUND:
            self._proved = min(self._proved, (self._total_delay + start.delay) / answers)
        self._last_round = answers, self._began
        self._begin_round(delay, min(max(2 * answers, _least_round(delay)), LONG_ROUND), now)

    def keep_at_least(self, delay: float, cause: str, now: float) -> None:
        if delay > self.delay:
            self.cause = cause
            self._begin_round(delay, 0, now)

    def banned(self, interval: float, first_wait: float, cause: str, now: float) -> None:
        """Slow down for a ban. ``interval`` is the mean time between the fetches before it."""
        self.cause = f"a ban: {cause}"
        self.misses = 0
        delay = max(min(BAN_DELAY, first_wait), 2 * self.delay, 2 * min(interval, first_wait))
        self._begin_round(delay, BAN_ROUND, now)

    def _begin_round(self, delay: float, planned: int, now: float) -> None:
        """Begin a round that is planned for so many answers, or with 0, a quick one."""
        self.delay = self._first_delay = min(delay, MOST_DELAY)
        self._in_force = max(self._in_force, self.delay)
        self._planned = planned
        self._began = now
        self._answers = 0
        self._total_delay = 0.0

    def _enough(self, refused: Start, now: float) -> float:
        """Return the delay for the next round."""
        total = self._total_delay + refused.delay if self._planned else self._total_delay
        mean = total / self._answers
        too_short = min(refused.gap, (now - self._began) / self._answers)
        margin = MARGIN if self._planned else MEAN_MARGIN / QUICK_STEP
        if self._shortest_accepted < too_short * QUICK_STEP:
            margin = BURST_MARGIN
        return max(min(mean * MEAN_MARGIN, refused.delay * margin), too_short * MEAN_MARGIN)

    def _recover(self, start: Start) -> None:
        """Begin a round after a run of refusals, as at a quota's end. Their time counts too."""
        answers = self._last_round[0]
        mean = self._mean_since_last_round(start.time)
        if not answers:
            self._begin_round(min(self.delay, FIRST_DELAY), 0, start.time)
        elif answers < SHORT_ROUND:
            self._begin_round(min(mean, start.gap), 0, start.time)
        else:
            self._begin_round(min(mean, self.delay), _least_round(mean), start.time)

    def _mean_since_last_round(self, now: float) -> float:
        answers, began = self._last_round
        return MEAN_MARGIN * (now - began) / answers if answers else LEAST_DELAY

    def _is_too_many(self, overlap: int) -> bool:
        """Whether most fetches have been refused that began with so many under way."""
        outcomes = [is_refused for other, is_refused in self._overlaps if other >= overlap]
        return overlap > 1 and 2 * sum(outcomes) > len(outcomes)

    def _widen(self, now: float) -> None:
        """Try more fetches at once, but at first no faster."""
        self.concurrency = 0
        self._widen_after = min(4 * self._widen_after, LONG_ROUND)
        self._begin_round((now - self._began) / self._answers, SHORT_ROUND, now)


def _least_round(delay: float) -> int:
    """Return the fewest answers to plan for. A slow site gets more, since a refusal costs more."""
    return min(max(round(150 * delay), SHORT_ROUND), LONG_ROUND // 4)
