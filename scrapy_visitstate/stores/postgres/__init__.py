"""The store that many workers share: one PostgreSQL schema for each crawl.

Each commit of a worker is one transaction, and these rules keep the workers apart:

- A transaction first locks its worker's row. If that is gone, so are its claims. (``workers``)
- A claimed host is written only by its owner. Any other host, and its entry, is written only
  under the lock on the entry's row, which nobody waits for. (``claims``)
- Rows that many workers write, as those of the seen set, are locked in the order of their keys.
  (``requests``, ``tables``)
- All else that one worker has to tell another is a notification, sent in the transaction that it
  tells of. (``notifications``)
"""
