"""Decides what a failed fetch leads to: a retry, a backoff, a purge or a pause."""
