"""The frontier, which decides what is fetched and when. It has no Scrapy, no I/O and no clock.

Start at ``frontier.py``. The modules beside it define what the frontier exchanges with its caller
and its store, and the rules of a job's runs. The folders hold its parts.
"""
