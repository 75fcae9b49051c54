"""Answers questions about a crawl, its hosts and its URLs. Nothing here changes the crawl."""
