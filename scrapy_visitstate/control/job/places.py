"""Finds the job that the command is about: in a folder, or in a database."""

from __future__ import annotations

from argparse import Namespace
from contextlib import AbstractContextManager, closing
from pathlib import Path

from scrapy.settings import BaseSettings

from ...stores.postgres.location import Database, Location, require_driver
from ..errors import CommandError, Misuse
from .folder_job import FolderJob
from .job import Job


def find_place(options: Namespace, settings: BaseSettings) -> Path | Location:
    """As in a crawl, VISITSTATE_STORE goes before the JOBDIR setting."""
    url = settings["VISITSTATE_STORE"]
    if options.jobdir is not None and options.crawl is not None:
        raise Misuse("Give either --jobdir or --crawl.")
    if options.jobdir is None and url not in (None, "None"):
        name = settings["VISITSTATE_CRAWL"] if options.crawl is None else options.crawl
        return _location(Database(url), name)
    if options.crawl is not None:
        raise Misuse("--crawl needs VISITSTATE_STORE, in the settings or with -s.")
    # An empty --jobdir, as from an unset variable, must not fall back on another job.
    folder = settings["JOBDIR"] if options.jobdir is None else options.jobdir
    if not folder:
        raise Misuse("Name the job's folder with --jobdir DIR, or with JOBDIR in the settings.")
    if "://" in str(folder):  # It may have a password.
        raise Misuse("A job's folder cannot be a URL. That belongs in VISITSTATE_STORE.")
    path = Path(folder)
    if path.exists() and not path.is_dir():
        raise CommandError(f"{path} is not a folder.")
    return path


def job_class(place: Path | Location) -> type[Job]:
    if isinstance(place, Path):
        return FolderJob
    from .shared_job import SharedJob

    return SharedJob


def open_job(place: Path | Location) -> AbstractContextManager[Job]:
    return closing(job_class(place)(place))


def _location(database: Database, name: object) -> Location:
    require_driver()
    if name is not None:
        return Location(database, str(name))
    from .shared_job import crawls_in

    names = crawls_in(database)
    if len(names) != 1:
        found = f"has the crawls {', '.join(names)}" if names else "has no crawl yet"
        raise Misuse(
            f"Name a crawl with --crawl NAME. {str(database).partition('://')[2]} {found}."
        )
    return Location(database, names[0])
