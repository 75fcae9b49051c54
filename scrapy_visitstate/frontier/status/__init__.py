"""Answers questions about a crawl. Nothing here changes it."""
