"""Keeps the store, the feeds and the spider's state in step."""
