"""Carries orders and URLs to a worker. If it dies with any, another worker gets them."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ...frontier.shared_store import Delivery, SharedStore
from ..backend import Inbox
from ..record_columns import as_text
from .session import Session

#: A result is kept for this many later orders, so that its sender has time to read it.
_RESULTS_KEPT = 10_000
#: The added URLs that are taken with one commit.
_BATCH = 500
#: Takes ``me``. An order is for the owner of its host's entry, or if there is none, for anyone.
ORDERS_FOR_ME = """
    SELECT id FROM orders WHERE worker = 0 AND result IS NULL AND coalesce((
        SELECT entries.worker FROM hosts JOIN entries ON key = entry WHERE name = orders.host
    ), 0) IN (0, %(me)s)
"""


class InboxTables:
    def __init__(self, session: Session) -> None:
        self._db = session

    def post_order(self, host: str | None, text: str) -> int:
        """Store an order, and return its number."""
        insert = "INSERT INTO orders (host, text) VALUES (%(host)s, %(text)s) RETURNING id"
        return int(self._db.one(insert, host=host, text=text))

    def post_urls(self, urls: Iterable[str]) -> None:
        rows = [(as_text(url),) for url in urls]
        self._db.run_on("text text", rows, "INSERT INTO urls (text) SELECT * FROM given")

    def result(self, number: int) -> dict[str, Any] | None:
        text = self._db.one("SELECT result FROM orders WHERE id = %(id)s", id=number)
        return None if text is None else dict(json.loads(text))

    def waiting(self, table: str) -> int:
        """How many of the "orders" or "urls" have yet to be dealt with."""
        source = "orders WHERE result IS NULL" if table == "orders" else "urls"
        return int(self._db.one(f"SELECT count(*) FROM {source}"))

    def become_editor(self) -> bool:
        """Become the only editor until this session ends. Return False if there is another."""
        lock = "SELECT pg_try_advisory_lock(hashtext(current_schema()), 0)"
        return bool(self._db.one(lock))

    def take(self, worker: int, urls: int) -> Delivery:
        def take(table: str, ids: str) -> list[tuple[int, str]]:
            statement = f"""
                UPDATE {table} SET worker = %(me)s
                WHERE id = ANY(ARRAY({ids} FOR UPDATE SKIP LOCKED)) RETURNING id, text
            """
            return sorted(self._db.run(statement, me=worker))

        first_urls = f"SELECT id FROM urls WHERE worker = 0 ORDER BY id LIMIT {urls:d}"
        return Delivery(take("orders", ORDERS_FOR_ME), take("urls", first_urls))

    def order_done(self, number: int, result: dict[str, Any]) -> None:
        done = "UPDATE orders SET result = %(result)s WHERE id = %(id)s"
        self._db.run(done, id=number, result=json.dumps(result))
        old = "DELETE FROM orders WHERE id = %(id)s AND result IS NOT NULL"
        self._db.run(old, id=number - _RESULTS_KEPT)

    def urls_done(self, numbers: Sequence[int]) -> None:
        self._db.run("DELETE FROM urls WHERE id = ANY(%(ids)s::bigint[])", ids=list(numbers))


class SharedInbox(Inbox):
    """Gives a worker several orders at once, as one may wait for a worker that waits in turn."""

    def __init__(self, store: SharedStore) -> None:
        self._store = store
        #: The numbers of the orders that are still this worker's.
        self._owned: set[int] = set()
        store.lost_claims.add(self._owned.clear)

    def take(self, then: Callable[[Delivery], None], *, urls: bool) -> None:
        def taken(delivery: Delivery) -> None:
            self._owned.update(number for number, _ in delivery.orders)
            then(delivery)

        store = self._store
        if store.news is not None and store.news.has_inbox:
            store.take_inbox(_BATCH if urls and not store.is_congested else 0, taken)
        else:
            then(Delivery([], []))

    def order_done(self, number: int, result: dict[str, Any]) -> None:
        if number in self._owned:
            self._owned.remove(number)
            self._store.finish_order(number, result)

    def urls_done(self, numbers: Sequence[int]) -> None:
        self._store.finish_urls(numbers)
