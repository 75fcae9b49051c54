"""Chooses the backend that the settings name."""

import re
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from .backend import Backend
from .errors import StoreRefused
from .postgres.location import Database
from .sqlite.backend import FolderBackend

#: In JOBDIR, it stands for an attribute of the spider.
PLACEHOLDER = re.compile(r"%\((\w+)\)s")


def open_backend(settings: Mapping[Any, Any], spider: str | None = None) -> Backend | None:
    """None if the crawl is only in memory. A shared crawl is named after ``spider`` by default."""
    url, name = settings.get("VISITSTATE_STORE"), settings.get("VISITSTATE_CRAWL")
    if url in (None, "None"):
        return FolderBackend(Path(settings["JOBDIR"])) if settings.get("JOBDIR") else None
    database = Database(url)
    if find_spec("psycopg") is None:
        raise StoreRefused(
            "VISITSTATE_STORE needs psycopg 3. Install scrapy-visitstate with its extra, "
            "[postgres], or run: pip install 'psycopg[binary]'"
        )
    from .postgres.backend import PostgresBackend  # It needs the optional driver.

    return PostgresBackend(database, spider if name in (None, "None") else str(name))
