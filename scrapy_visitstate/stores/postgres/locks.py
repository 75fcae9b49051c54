"""Named locks, each with one worker that is next in turn."""

from __future__ import annotations

from collections.abc import Collection

from .session import Session


def hold(
    db: Session, worker: int, wanted: Collection[str], released: Collection[str]
) -> dict[str, bool]:
    """Return the worker's locks, and whether another waits for each."""
    if wanted or released:
        lock = "SELECT FROM holds WHERE name = ANY(%(names)s) ORDER BY name FOR UPDATE"
        db.run(lock, names=[*wanted, *released])
    release = """
        WITH passed_on AS (
            UPDATE holds SET worker = next, next = 0 FROM given
            WHERE holds.name = given.name AND worker + 0 = %(me)s AND next <> 0
        )
        DELETE FROM holds USING given
        WHERE holds.name = given.name AND worker + 0 = %(me)s AND next = 0
    """
    db.run_on("name text", [(name,) for name in released], release, me=worker)
    ask = """
        INSERT INTO holds SELECT name, %(me)s FROM given ORDER BY name
        ON CONFLICT (name) DO UPDATE SET next = %(me)s
        WHERE holds.next = 0 AND holds.worker <> %(me)s
    """
    db.run_on("name text", [(name,) for name in wanted], ask, me=worker)
    return dict(db.run("SELECT name, next <> 0 FROM holds WHERE worker = %(me)s", me=worker))
