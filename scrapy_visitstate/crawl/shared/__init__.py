"""Makes a Scrapy process one of the workers of a shared crawl."""
