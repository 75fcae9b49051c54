"""Takes a request through Scrapy's downloader, from its hand-out until it is done.

This is where a download waits for its turn, where its response gets a verdict, and where retries,
bans and rate limits are recognised. How long a host then waits is the frontier's choice.
"""
