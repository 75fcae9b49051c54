"""Describes each visit state of a host, from the host's record and the counts of its queues."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from ...common.containers import NEVER, PAST
from ...common.origins import Target
from ..hosts.record import HostRecord, LiveQueue
from ..hosts.visit_state import Host, HostLimiter, VisitState
from ..policy import Limits
from ..records import REVISITS, Place, QueueKey
from ..states import LOGIN_FAILURE, QueueState, Wait
from .live import TROUBLES, QueueStatus, condition_of, stored_status

QUEUED = (Place.QUEUE, Place.DELAYED)
#: A host is saved up to so many seconds late. By then, one of these waits may have begun again.
_SAVE_LAG = 2.0
_REPEATING_WAITS = (
    Wait.HOST_DELAY,
    Wait.HOST_REST,
    Wait.CRAWL_DELAY,
    Wait.LEARNED,
    Wait.ADDRESS_REST,
)
_AFTER_A_FAILURE = Wait.BACKOFF, Wait.THROTTLED, Wait.FREEZE
_DORMANT = "dormant"


@dataclass(frozen=True, slots=True)
class QueueSnapshot:
    """Describes one origin's queue at one moment. Times are seconds from that moment."""

    origin: str
    host: str
    state: QueueState
    #: What holds its next request back, or None.
    waits_for: str | None
    #: How long that wait has left, or None if it ends with an event.
    due_in: float | None
    #: Why it is in trouble, or empty.
    reason: str
    #: Whether it is backing off.
    broken: bool
    queued: int
    in_memory: int
    set_aside: int
    #: Recurring pages that are not due. They do not count as queued.
    revisits: int
    #: The URLs that have been handed out and whose callbacks have not ended.
    in_process: tuple[str, ...]
    last_queued: str | None
    last_dequeued: str | None
    #: This and ``failures`` count its downloads, robots.txt included.
    responses: int
    failures: int
    #: The IP address, or None if it is not known. It and the fields below are its host's.
    address: str | None
    delay: float | None
    concurrency: int | None
    #: What the host has spent of its budget.
    pages: int
    #: Fetches per second, as a moving average.
    rate: float | None
    #: The pace that it or its address has learned from refusals, in words, and its two limits.
    learned: str = ""
    learned_delay: float | None = None
    learned_concurrency: int | None = None
    banned: bool = False
    #: What is left of its host's own budget, if it has one.
    pages_left: int | None = None
    #: One word for how it is doing: its trouble if it has any, and else its state.
    condition: str = ""
    #: What its host adds to the priorities of its requests.
    priority: int = 0


def queue_snapshots(
    record: HostRecord,
    census: Mapping[tuple[QueueKey, Place], int],
    last_queued: Mapping[str, str],
    target: Target,
    now: float,
) -> list[QueueSnapshot]:
    host = Host(target.host, HostLimiter(target.host, Limits()), now)
    host.restore(record, {})
    counts: Counter[tuple[str, Place | str]] = Counter()
    for (key, place), count in census.items():
        counts[key.origin, _DORMANT if is_dormant(key, place) else place] += count
    live, pace = record.display.live, record.display.pace
    own, shared = (
        each and each.faded(now) for each in (record.learned_rate, record.address_learned_rate)
    )
    learned_rate = max(filter(None, (own, shared)), default=None)
    learned = str(learned_rate) if learned_rate else ""
    if learned_rate and learned_rate is not own:
        learned += " for its address"
    found = []
    for origin in sorted(filter(target.covers, {*host.visits, *(origin for origin, _ in counts)})):
        visit = host.visits.get(origin) or host.new_visit(origin, run=1)
        queued = sum(counts[origin, place] for place in QUEUED)
        set_aside = counts[origin, Place.ASIDE]
        status = _status(visit, live.get(origin), queued, set_aside, now)
        # A host is not saved again when one of its waits gives way to a longer one.
        slowed_until = record.last_start + (learned_rate.delay if learned_rate else 0.0)
        is_idle = status.state in (QueueState.READY, QueueState.EMPTY)
        if is_idle and queued and slowed_until > now:
            status = QueueStatus(QueueState.SNOOZED, Wait.LEARNED, slowed_until)
        condition = condition_of(visit, status.state, has_requests=queued > 0)
        reason = visit.orders.frozen or visit.health.reason
        if condition in TROUBLES:
            reason = reason or visit.robots.unreachable or visit.health.last_error
        if reason.startswith(LOGIN_FAILURE) and status.wait in _AFTER_A_FAILURE:
            status = status._replace(wait=Wait.LOGIN)
        in_memory, in_process = live[origin][3:] if origin in live else (0, [])
        found.append(
            QueueSnapshot(
                origin=origin,
                host=host.name,
                state=status.state,
                waits_for=None if status.wait is Wait.NOTHING else status.wait.value,
                due_in=status.until - now if PAST < status.until < NEVER else None,
                reason=reason,
                broken=visit.health.broken and not visit.purged,
                queued=max(0, queued - len(in_process)),
                in_memory=in_memory,
                set_aside=set_aside,
                revisits=counts[origin, _DORMANT],
                in_process=tuple(in_process),
                last_queued=last_queued.get(origin) or visit.last_queued or None,
                last_dequeued=visit.last_dequeued or None,
                responses=visit.health.answers,
                failures=visit.health.failures,
                address=host.address,
                delay=pace.delay if pace else None,
                concurrency=pace.concurrency if pace else None,
                pages=host.pages,
                rate=None if condition in ("frozen", "purged") else record.rate,
                learned=learned,
                learned_delay=(learned_rate.delay or None) if learned_rate else None,
                learned_concurrency=(learned_rate.concurrency or None) if learned_rate else None,
                banned=visit.health.banned,
                pages_left=max(0, host.budget.pages - host.pages) if host.budget.pages else None,
                priority=host.priority,
                condition=condition,
            )
        )
    return found


def is_dormant(queue: QueueKey, place: Place) -> bool:
    return queue.group == REVISITS and place is Place.DELAYED


def _status(
    visit: VisitState, live: LiveQueue | None, queued: int, set_aside: int, now: float
) -> QueueStatus:
    if live is None:
        return stored_status(visit, now, queued=queued, set_aside=set_aside)
    if live.until is None or live.until > now:
        return QueueStatus(live.state, live.wait, NEVER if live.until is None else live.until)
    if live.until > now - _SAVE_LAG and live.wait in _REPEATING_WAITS:
        return QueueStatus(live.state, live.wait, now)
    if live.state is QueueState.SNOOZED:  # The wait has ended since it was saved.
        return QueueStatus(QueueState.READY if queued else QueueState.EMPTY)
    return QueueStatus(live.state)
