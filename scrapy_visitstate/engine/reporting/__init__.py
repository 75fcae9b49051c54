"""Tells the user and the command how the crawl is doing."""
