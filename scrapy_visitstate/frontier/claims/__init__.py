"""Makes a frontier one of a shared crawl's workers, with claims on addresses, and locks."""
