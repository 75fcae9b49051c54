from scrapy_visitstate import Task, TaskSpider


class LinksSpider(TaskSpider):
    """Yield each broken link of a site, once for each page that has it."""

    name = "links"
    custom_settings = {
        "DEPTH_LIMIT": 0,
        "FEED_EXPORTERS": {"csv": "scrapy_visitstate.SafeCsvItemExporter"},
    }

    def tasks(self):
        yield Task(self.url, keep_links=True, check_resources=True, check_external=True)

    def task_finished(self, report):
        if report.error:
            self.logger.error("%s cannot be checked: %s", report.url, report.error)
        for link in report.links:
            # A link that robots.txt forbids has not been tried.
            if link.result and link.result.failure not in (None, "forbidden"):
                error = link.result.error
                yield {"page": link.page, "link": link.href, "text": link.text, "error": error}
