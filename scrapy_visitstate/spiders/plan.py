"""What the user has asked a sub-command to crawl."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

#: The name in ``User-Agent``, by which robots.txt and meta tags can address the crawler.
AGENT = "scrapy-visitstate"


@dataclass(frozen=True)
class Plan:
    seeds: Sequence[str]
    #: The folder for the results and the job. Without one, the crawl is in memory.
    out: Path | None = None
    depth: int | None = None
    max_pages: int | None = None
    include: Sequence[re.Pattern[str]] = ()
    exclude: Sequence[re.Pattern[str]] = ()
    #: Whether no earlier run has left a page in the folder.
    is_first: bool = True

    @property
    def jobdir(self) -> Path | None:
        return self.out / "job" if self.out else None

    def includes(self, url: str) -> bool:
        return not self.include or any(each.search(url) for each in self.include)

    def excludes(self, url: str) -> bool:
        return any(each.search(url) for each in self.exclude)
