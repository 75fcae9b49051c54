"""Prepares JOBDIR for a run: fills in its name, and keeps ``spider.state`` from being lost."""

import pickletools
from contextlib import suppress
from pathlib import Path

from scrapy import Spider
from scrapy.crawler import Crawler
from scrapy.extensions.spiderstate import SpiderState

from ..common.logs import get_logger
from ..exceptions import ConfigurationError
from ..stores.choice import PLACEHOLDER, filled_in, has_job_of_one_process
from ..stores.folders import private

logger = get_logger(__name__)

STATE = "spider.state"
COPY = "spider.state.previous"


def fill_in_jobdir(crawler: Crawler, spider: Spider) -> None:
    """Fill in the spider's name and arguments, as Scrapy does in the URIs of feeds.

    Scrapy has frozen the setting by now, and has made a folder with its literal name.
    """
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


def guard_spider_state(folder: Path) -> None:
    """Keep a copy of a whole state, or go back to the copy. Call it before Scrapy loads it.

    Scrapy overwrites ``spider.state`` in place. If a kill or a full disk cuts that file short,
    every later run starts with no ``state`` attribute at all.
    """
    try:
        _guard(folder)
    except OSError as error:
        logger.warning("%s cannot be copied or restored: %s", folder / STATE, error)


def _guard(folder: Path) -> None:
    path = folder / STATE
    copy = folder / COPY
    if not path.exists():
        copy.unlink(missing_ok=True)
    elif _is_whole(state := path.read_bytes()):
        draft = folder / f"{COPY}-new"
        with open(draft, "wb", opener=private) as file:
            file.write(state)
        draft.replace(copy)
    else:
        logger.warning("%s was cut short. The state is as it was before the last run.", path)
        if copy.exists():
            path.write_bytes(copy.read_bytes())
        else:
            path.unlink()


def _is_whole(pickled: bytes) -> bool:
    try:
        for _ in pickletools.genops(pickled):  # Unlike loading, this runs none of the user's code.
            pass
    except ValueError:
        return False
    return True
