"""Fills in the spider's name and arguments in JOBDIR, as Scrapy does in the URIs of feeds."""

from contextlib import closing, suppress
from pathlib import Path

from scrapy import Spider
from scrapy.crawler import Crawler
from scrapy.extensions.spiderstate import SpiderState

from ..exceptions import ConfigurationError
from ..frontier.tables import SUMMARY_TABLE, ReadOnlyTable
from ..stores.choice import PLACEHOLDER, filled_in, open_backend
from ..stores.errors import STORE_ERRORS


def fill_in_jobdir(crawler: Crawler, spider: Spider) -> None:
    """Scrapy has frozen the setting by now, and has made a folder with its literal name."""
    template = str(crawler.settings["JOBDIR"] or "")
    if not PLACEHOLDER.search(template) or _has_job_of(Path(template), spider):
        return
    folder = filled_in(template, lambda name: getattr(spider, name, None))
    literal = Path(template)
    for made in (literal, *literal.parents):
        with suppress(OSError):
            if PLACEHOLDER.search(str(made)):
                made.rmdir()
    crawler.settings.attributes["JOBDIR"].value = folder
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigurationError(f"JOBDIR {folder} cannot be used: {error}") from None
    if (state := crawler.get_extension(SpiderState)) is not None:
        state.jobdir = folder


def _has_job_of(folder: Path, spider: Spider) -> bool:
    """An older release took the name literally."""
    backend = open_backend({"JOBDIR": folder})
    assert backend is not None
    with suppress(*STORE_ERRORS), closing(backend.inspect()) as archive:
        setup = ReadOnlyTable(archive, SUMMARY_TABLE).get("setup", {})
        return bool(setup.get("spider", spider.name) == spider.name)
    return False
