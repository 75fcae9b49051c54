BOT_NAME = "broadcrawl"
SPIDER_MODULES = ["broadcrawl.spiders"]
NEWSPIDER_MODULE = "broadcrawl.spiders"

# The one line that turns on scrapy-visitstate.
SCHEDULER = "scrapy_visitstate.Scheduler"

# Before crawling other people's sites, add a URL or an address where they can reach you.
USER_AGENT = "broadcrawl"
ROBOTSTXT_OBEY = True

# Many hosts at once, each of them gently.
CONCURRENT_REQUESTS = 100
CONCURRENT_REQUESTS_PER_DOMAIN = 1
DOWNLOAD_DELAY = 1

# Breadth first and not too deep, so that calendars and faceted searches come to an end.
DEPTH_LIMIT = 3
DEPTH_PRIORITY = 1

DOWNLOAD_TIMEOUT = 30
DOWNLOAD_MAXSIZE = 10 * 1024 * 1024
COOKIES_ENABLED = False
LOG_LEVEL = "INFO"
FEED_EXPORT_ENCODING = "utf-8"

# So that a spreadsheet does not run a page's title as a formula.
FEED_EXPORTERS = {"csv": "scrapy_visitstate.SafeCsvItemExporter"}
