"""A CrawlSpider that spends little on the links that the crawl already knows."""
