from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from scrapy.http import HtmlResponse, Response
from twisted.python.failure import Failure

from scrapy_visitstate import Task, TaskSpider
from scrapy_visitstate.seeds import BadLine, SeedFileError, read_seeds

Item = dict[str, Any]


class SitesSpider(TaskSpider):
    """Crawl each seed as a task. Yield an item for each page, and log each task's end."""

    name = "sites"
    custom_settings = {"DEPTH_LIMIT": 0}  # Each task has a depth of its own.

    def __init__(self, seeds: str = "", column: str | None = None, **options: Any) -> None:
        """Any other argument is an option of Task, as in -a max_pages=50."""
        super().__init__()
        self.seeds, self.column = seeds, column
        options.pop("_job", None)  # Scrapyd adds it.
        self.options = {"depth": 3, **options}

    def tasks(self) -> Iterator[Task]:
        if not self.seeds:
            self.logger.error("No seeds: give -a seeds=FILE")
            return
        try:
            for entry in read_seeds(self.seeds, column=self.column):
                if isinstance(entry, BadLine):
                    self.logger.warning("Skipped seed in %s, %s", self.seeds, entry)
                else:
                    yield Task(entry.url, **self.options)
        except (SeedFileError, TypeError, ValueError) as error:  # The last two: a wrong -a.
            self.logger.error("%s", error)

    def parse_page(self, response: Response, task: Task) -> Iterator[Item]:
        is_html = isinstance(response, HtmlResponse)
        title = response.css("title::text").get("").strip() if is_html else None
        yield self._item(task, response.url, response.status, title=title)

    def page_failed(self, failure: Failure, task: Task) -> Iterator[Item]:
        result = task.results[failure.request.url]
        yield self._item(task, result.url, result.status, error=result.error)

    def task_finished(self, report: Task) -> None:
        self.logger.info(
            "Finished %s: %d pages, %d failed%s",
            *(report.id, report.downloaded + report.cache_hits, report.failed),
            f", stopped by {report.stop_reason}" if report.stopped else "",
        )

    def _item(
        self,
        task: Task,
        url: str,
        status: int | None,
        title: str | None = None,
        error: str | None = None,
    ) -> Item:
        """Every item has every field, since a CSV feed takes its columns from the first."""
        return {"task": task.id, "url": url, "status": status, "title": title, "error": error}
