"""Takes work into the crawl: the spider's requests, and the command's URLs and orders.

The duplicate test is here, and so is the holding back of a ``start()`` that is far ahead.
"""
