"""The keys of the seen set."""

from __future__ import annotations

from hashlib import blake2b

#: Requests that take the seen test.
FILTERED = b""
#: Requests that skip it, whose fate is kept all the same.
UNFILTERED = b"unfiltered"
#: Start requests with ``dont_filter``, so that a later run can tell that it has had them.
SEEDS = b"seeds"
RECURRING = b"recurring"
#: The ids of a shared crawl's tasks, so that each is made once.
TASK_IDS = b"tasks"
NAMESPACES = (RECURRING, FILTERED, UNFILTERED, SEEDS)


def seen_key(fingerprint: bytes, namespace: bytes = FILTERED) -> bytes:
    """96 bits: among ten billion keys, two are equal with odds of one in a billion."""
    return blake2b(fingerprint, digest_size=12, person=namespace).digest()
