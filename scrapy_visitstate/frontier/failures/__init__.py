"""Decides what a failed fetch leads to: a retry, a slower pace, a backoff, a purge or a pause.

Every result goes to ``handler.py``, which consults the other modules.
"""
