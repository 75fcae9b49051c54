"""Every use of a private part of Scrapy, Twisted or aiohttp. Look here after an upgrade."""
