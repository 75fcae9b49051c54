"""Takes requests, added URLs and orders into the crawl."""
