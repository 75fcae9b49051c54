"""Tells a host's owner of changes to its queues, or makes the host wait for an owner.

A notification is a row of ``mail``. It is committed together with its cause, and deleted together
with its effect. So no queued request is overlooked, however claims and links cross.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ...common.containers import NEVER
from ...frontier.records import QueueKey
from ...frontier.shared_store import Notice
from .columns import queue_of, queue_text
from .session import NOBODY, NOW, Session

#: The most notifications that one transaction takes at a time.
BATCH = 10_000
_COLUMNS = (
    "host text, entry text, queue text, added integer, priority bigint, has_removals boolean, "
    "due float8"
)
_SEND = """
    INSERT INTO mail SELECT coalesce(hosts.worker, 0), given.*
    FROM given LEFT JOIN hosts ON name = host WHERE hosts.worker IS DISTINCT FROM %(me)s
"""
_TAKE = f"""
    WITH taken AS (
        DELETE FROM mail WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM mail WHERE worker IN (0, %(me)s) LIMIT {BATCH} FOR UPDATE SKIP LOCKED
        )) RETURNING *
    )
    SELECT hosts.worker, coalesce(taken.entry, hosts.entry, host),
        host, taken.entry, queue, added, priority, has_removals, taken.due
    FROM taken LEFT JOIN hosts ON name = host
"""
_REGISTER = """
    WITH new AS (
        INSERT INTO hosts (name, entry) SELECT name, name FROM given
        WHERE NOT EXISTS (SELECT FROM hosts WHERE name = given.name)
        ORDER BY name ON CONFLICT DO NOTHING RETURNING name
    )
    INSERT INTO entries (key) SELECT name FROM new
    WHERE NOT EXISTS (SELECT FROM entries WHERE key = name) ON CONFLICT DO NOTHING
"""
# The host with no name has the reports of tasks, which go ahead of all others.
_UPDATE_DUE = """
    UPDATE hosts SET score = NULL, due = CASE
        WHEN NOT EXISTS (SELECT FROM requests WHERE host = hosts.name AND place = 'queue') THEN NULL
        WHEN hosts.name = '' AND given.due IS NOT NULL THEN 0
        ELSE coalesce(hosts.due, given.due)
    END
    FROM given WHERE hosts.name = given.name AND hosts.entry = given.entry AND worker = 0
    RETURNING hosts.name
"""
_REVIEW = f"""
    UPDATE entries SET
        due = (SELECT min(due) FROM hosts WHERE entry = entries.key AND due IS NOT NULL),
        offered = CASE WHEN worker = 0 AND due IS NOT NULL THEN offered ELSE {NOW} END,
        quiet_since = CASE WHEN is_left THEN {NOW} ELSE quiet_since END,
        worker = CASE WHEN is_left THEN 0 ELSE worker END
    FROM (
        SELECT key, worker <> 0 AND NOT EXISTS (
            SELECT FROM hosts
            WHERE worker <> 0 AND worker = entries.worker AND entry = entries.key OFFSET 0
        ) AS is_left
        FROM entries WHERE key = ANY(%(keys)s)
    ) AS found WHERE entries.key = found.key
"""


class Notification(NamedTuple):
    host: str | None
    entry: str | None = None
    queue: str | None = None
    added: int = 0
    priority: int = 0
    has_removals: bool = False
    due: float | None = None


class Notifications:
    """Sends and takes one worker's notifications, in one transaction."""

    def __init__(self, session: Session, worker: int) -> None:
        self._db = session
        self._me = worker
        self.notices: list[Notice] = []

    def tell_of_arrivals(self, arrivals: Iterable[tuple[QueueKey, int, float]]) -> None:
        """Tell of queued records, each given as its queue, its priority and when it came."""
        notifications: dict[QueueKey, Notification] = {}
        for queue, priority, now in arrivals:
            old = notifications.get(queue) or Notification(
                queue.host, None, queue_text(queue), 0, priority
            )
            notifications[queue] = old._replace(
                added=old.added + 1, priority=max(old.priority, priority), due=float(now)
            )
        self.send(list(notifications.values()))

    def tell_of_removals(self, queues: Iterable[QueueKey]) -> None:
        self.send(
            [Notification(q.host, queue=queue_text(q), has_removals=True) for q in set(queues)]
        )

    def put_to_wait(self, hosts: Iterable[tuple[str, float]]) -> None:
        """Make each host wait for an owner from the given time."""
        self.send(
            [Notification(name, due=None if due == NEVER else float(due)) for name, due in hosts]
        )

    def send(self, notifications: Sequence[Notification]) -> None:
        """Store the notifications, except those for this worker's own hosts."""
        self._db.run_on(_COLUMNS, notifications, _SEND, me=self._me)

    def register(self, names: Iterable[str]) -> None:
        """Add the hosts that are new. Each is its own entry until it has an address."""
        self._db.run_on("name text", [(name,) for name in names], _REGISTER)

    def deliver(self) -> bool:
        """Take those for this worker or for nobody. Return whether more may be left."""
        taken = self._db.run(_TAKE, me=self._me)
        forwarded, unowned, new = [], [], set()
        for owner, entry, *fields in taken:
            notification = Notification(*fields)
            if owner == self._me:
                self._read(notification)
            elif owner not in (None, NOBODY):
                forwarded.append(notification)
            else:
                unowned.append((entry, notification))
                if owner is None and notification.host is not None:
                    new.add(notification.host)
        self.register(new)
        returned = self._update_due(unowned) if unowned else []
        self.send(forwarded + returned)
        return len(taken) == BATCH and not returned

    def _read(self, notification: Notification) -> None:
        if notification.host is not None and notification.queue is not None:
            queue = queue_of(notification.host, notification.queue)
            self.notices.append(
                Notice(queue, notification.added, notification.priority, notification.has_removals)
            )

    def _update_due(self, notifications: list[tuple[str, Notification]]) -> list[Notification]:
        """Set when unclaimed hosts are due. Return those whose entries others have locked."""
        lock = "SELECT key FROM entries WHERE key = ANY(%(keys)s) FOR UPDATE SKIP LOCKED"
        locked = {
            key for (key,) in self._db.run(lock, keys=list({key for key, _ in notifications}))
        }
        dues: dict[str, tuple[str, str, float | None]] = {}
        for entry, notification in notifications:
            if entry in locked and (name := notification.host) is not None:
                times = (notification.due, dues[name][2] if name in dues else None)
                dues[name] = name, entry, min((t for t in times if t is not None), default=None)
        columns = "name text, entry text, due float8"
        done = {name for (name,) in self._db.run_on(columns, dues.values(), _UPDATE_DUE)}
        self._db.run(_REVIEW, keys=list(locked))
        return [
            notification
            for entry, notification in notifications
            if not (entry in locked if notification.host is None else notification.host in done)
        ]
