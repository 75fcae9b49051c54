"""The hosts in memory: their queues, addresses and limits, what is saved of them, and the cache."""
