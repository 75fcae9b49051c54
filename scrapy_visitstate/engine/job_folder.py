"""Fills in the spider's name and arguments in JOBDIR, as Scrapy does in the URIs of feeds."""

from contextlib import suppress
from pathlib import Path

from scrapy import Spider
from scrapy.crawler import Crawler
from scrapy.extensions.spiderstate import SpiderState

from ..exceptions import ConfigurationError
from ..stores.choice import PLACEHOLDER, filled_in, has_job_of_one_process


def fill_in_jobdir(crawler: Crawler, spider: Spider) -> None:
    """Scrapy has frozen the setting by now, and has made a folder with its literal name."""
    template = str(crawler.settings["JOBDIR"] or "")
    if not PLACEHOLDER.search(template):
        return
    folder = filled_in(template, lambda name: getattr(spider, name, None))
    literal = Path(template)
    if has_job_of_one_process(literal):  # Starting anew beside it would leave it behind unnoticed.
        raise ConfigurationError(
            f"There is a job in a folder with the literal name {template}. Rename that folder to "
            f"what JOBDIR stands for. If the job is this spider's, that is {folder}."
        )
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
