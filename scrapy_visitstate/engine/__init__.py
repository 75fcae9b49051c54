"""Connects the frontier to Scrapy: all that every crawl needs, whichever features it has.

``scheduler.py`` is where Scrapy comes in, and ``runtime.py`` builds the other parts. A request
arrives through ``intake/``, is kept by ``storage.py``, and is fetched through ``download/``.
"""
