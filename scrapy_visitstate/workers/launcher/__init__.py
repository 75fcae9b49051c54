"""Runs several workers on one machine, for ``scrapy visitstate run``."""
