"""The hosts in memory, their queues and limits, and what is saved of them."""
