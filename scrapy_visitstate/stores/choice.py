"""Chooses the backend that the settings name."""

import re
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import quote

from .backend import Backend, SharedBackend
from .errors import StoreRefused
from .folders import WORKERS, WorkerFolder, has_server
from .postgres.location import Database
from .sqlite import files
from .sqlite.backend import FolderBackend

#: In JOBDIR, it stands for an attribute of the spider.
PLACEHOLDER = re.compile(r"%\((\w+)\)s")


def open_backend(settings: Mapping[Any, Any], spider: str | None = None) -> Backend | None:
    """Return the backend, or None for memory. ``spider`` is the default name of a shared crawl."""
    url, name = settings.get("VISITSTATE_STORE"), settings.get("VISITSTATE_CRAWL")
    if url not in (None, "None"):
        return database_backend(url, spider if name in (None, "None") else str(name))
    if not settings.get("JOBDIR"):
        return None
    folder = Path(settings["JOBDIR"])
    if (worker := WorkerFolder.parse(folder)) is not None and has_server(worker.job):
        return private_backend(worker.job, is_worker=True)
    if has_server(folder):
        return private_backend(folder)
    _refuse_if_kept_elsewhere(folder)
    return FolderBackend(folder)


def database_backend(url: str, crawl: str | None) -> SharedBackend:
    """Return the backend of a named crawl, or with no name, of the database's only one."""
    database = Database(url)
    _require_driver("VISITSTATE_STORE")
    from .postgres.backend import PostgresBackend  # It needs the optional driver.

    return PostgresBackend(database, crawl)


def private_backend(folder: Path, *, is_worker: bool = False) -> SharedBackend:
    """Return the backend of the folder's own PostgreSQL, which is made when it is first used."""
    if folder.exists() and not folder.is_dir():
        raise StoreRefused(f"JOBDIR {folder} cannot be used: it is not a folder.")
    if not has_server(folder):
        files.check_folder(folder)
        _refuse_if_kept_elsewhere(folder)
    _require_driver("A job with several workers")
    from .postgres.private import PrivateBackend

    return PrivateBackend(folder, is_worker=is_worker)


def has_job_of_one_process(folder: Path) -> bool:
    return (folder / files.DATABASE).exists()


def filled_in(template: str, attribute: Callable[[str], object]) -> str:
    """Fill in the placeholders of a JOBDIR with the spider's attributes."""

    def value(found: re.Match[str]) -> str:
        text = attribute(found[1])
        if not isinstance(text, str | int | float) or text == "":
            raise StoreRefused(
                f"JOBDIR has {found[0]}, but the spider's {found[1]} is {text!r}. Give it one "
                f"that can name a folder, as with -a {found[1]}=VALUE."
            )
        # It cannot lead to another folder.
        return re.sub(r"^\.", "%2E", quote(str(text), safe=" "))

    return PLACEHOLDER.sub(value, template)


def _refuse_if_kept_elsewhere(folder: Path) -> None:
    if WorkerFolder.all_in(folder) and not (has_server(folder) or has_job_of_one_process(folder)):
        raise StoreRefused(
            f"The workers in {folder / WORKERS} have kept their crawl in a database. Set "
            "VISITSTATE_STORE to it, or use another folder for a new job."
        )


def _require_driver(user: str) -> None:
    if find_spec("psycopg") is None:
        raise StoreRefused(
            f"{user} needs psycopg 3. Install scrapy-visitstate with its extra, "
            "[postgres], or run: pip install 'psycopg[binary]'"
        )
