"""Takes a request through Scrapy's downloader."""
