"""The Scrapy side of the frontier."""
