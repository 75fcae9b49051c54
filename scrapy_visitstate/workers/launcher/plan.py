"""Works out from the command line and the settings what to run, and where."""

import json
import os
import secrets
import shlex
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from scrapy import Spider
from scrapy.exceptions import UsageError
from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings, default_settings
from scrapy.spiderloader import get_spider_loader
from scrapy.utils.conf import feed_process_params_from_cli
from scrapy.utils.misc import load_object
from scrapy.utils.project import inside_project

from ...control.errors import CommandError, Misuse
from ...stores.backend import SharedBackend
from ...stores.choice import database_backend, filled_in, has_job_of_one_process, private_backend
from ...stores.folders import MAX_WORKERS, WorkerFolder, has_server, numbered

#: With no JOBDIR, a job's folder is in this one, under the name of its crawl.
DEFAULT_FOLDER = "crawls"
_SCHEDULER = "scrapy_visitstate.Scheduler"
_UNSET = (None, "None")
T = TypeVar("T")


@dataclass(frozen=True)
class Plan:
    spider: str
    #: As the spider's class has changed them.
    settings: BaseSettings
    folder: Path
    backend: SharedBackend
    workers: int
    #: What follows ``scrapy crawl`` for every worker.
    arguments: list[str]
    #: Whether a job that has finished starts afresh.
    restarts: bool
    #: The seconds between two lines of progress, where there is no terminal.
    interval: float
    #: Tells this launch from all others.
    name: str = field(default_factory=secrets.token_hex)

    def command(self, worker: WorkerFolder) -> list[str]:
        own = "-s", f"JOBDIR={worker.path}"
        return [sys.executable, "-m", "scrapy", "crawl", *self.arguments, *own]

    def log(self, worker: WorkerFolder) -> Path:
        chosen = self.settings["LOG_FILE"]
        return Path(numbered(str(chosen), worker.number)) if chosen else worker.path / "log"


def make_plan(options: Namespace, settings: BaseSettings) -> Plan:
    spider_arguments = dict(_pairs(options.spargs))
    outputs = _outputs(options, settings)
    spider = _load_spider(options.spider, settings)
    given = dict(_given_settings(settings))
    settings = settings.copy()
    spider.update_settings(settings)

    url = None if options.jobdir is not None else settings["VISITSTATE_STORE"]
    crawl = next(
        str(name)
        for name in (options.crawl, settings["VISITSTATE_CRAWL"], options.spider)
        if name not in _UNSET
    )
    if options.crawl is not None and url in _UNSET:
        raise Misuse("--crawl needs VISITSTATE_STORE, and does not go with --jobdir.")
    template = _folder_template(options, settings, crawl)
    folder = Path(filled_in(template, lambda n: spider_arguments.get(n, getattr(spider, n, None))))
    restarts = _read(settings.getbool, "VISITSTATE_RESTART_FINISHED", "True or False")
    interval = _read(settings.getfloat, "LOGSTATS_INTERVAL", "a number")
    chosen = _worker_settings(settings)
    if url in _UNSET:
        backend = _own_backend(folder)
        if settings["VISITSTATE_STORE"] not in _UNSET:
            chosen["VISITSTATE_STORE"] = None
        if settings["VISITSTATE_ALLOW_PICKLE"] is None:  # Only this user can write to it.
            chosen["VISITSTATE_ALLOW_PICKLE"] = True
    else:
        backend = _shared_backend(url, crawl, folder)
        chosen["VISITSTATE_CRAWL"] = crawl

    arguments = [options.spider, *outputs]
    for flag, pairs in (("-a", spider_arguments), ("-s", given | chosen)):
        for name, value in pairs.items():
            arguments += [flag, f"{name}={value}"]
    workers = options.workers or min(_cores(), MAX_WORKERS)
    return Plan(options.spider, settings, folder, backend, workers, arguments, restarts, interval)


def _read(getter: Callable[[str], T], name: str, kind: str) -> T:
    try:
        return getter(name)
    except (TypeError, ValueError):
        raise CommandError(f"{name} must be {kind}.") from None


def _pairs(assignments: list[str]) -> Iterator[tuple[str, str]]:
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise Misuse(f"-a takes NAME=VALUE, not {assignment!r}.")
        yield name, value


def _outputs(options: Namespace, settings: BaseSettings) -> list[str]:
    try:
        feed_process_params_from_cli(
            settings, options.output, overwrite_output=options.overwrite_output
        )
    except UsageError as error:
        raise Misuse(str(error)) from None
    appended = [f"--output={name}" for name in options.output]
    overwritten = [f"--overwrite-output={name}" for name in options.overwrite_output]
    return appended + overwritten


def _load_spider(name: str, settings: BaseSettings) -> type[Spider]:
    if not inside_project():
        raise Misuse("There is no Scrapy project here. Run this where scrapy crawl would work.")
    loader = get_spider_loader(settings)
    try:
        return loader.load(name)
    except KeyError:
        near = "".join(f" Did you mean {n}?" for n in get_close_matches(name, loader.list(), 1))
        raise Misuse(f"The project has no spider {name!r}.{near}") from None


def _given_settings(settings: BaseSettings) -> Iterator[tuple[str, Any]]:
    """Yield the settings from the command line, before the sub-command or after it."""
    for name, attribute in settings.attributes.items():
        if attribute.priority >= SETTINGS_PRIORITIES["cmdline"]:
            value = attribute.value
            is_table = isinstance(value, BaseSettings)
            yield str(name), json.dumps(value.copy_to_dict()) if is_table else value


def _folder_template(options: Namespace, settings: BaseSettings, crawl: str) -> str:
    template = str(settings["JOBDIR"] or "") if options.jobdir is None else options.jobdir
    if options.jobdir == "":  # As from an unset variable.
        raise Misuse("--jobdir is empty.")
    if "://" in template:  # It may have a password.
        raise Misuse("A job's folder cannot be a URL. That belongs in VISITSTATE_STORE.")
    return template or f"{DEFAULT_FOLDER}/{quote(crawl, safe=' ')}"


def _worker_settings(settings: BaseSettings) -> dict[str, Any]:
    chosen: dict[str, Any] = {
        # The launcher does that, or a worker that came late would begin the crawl again.
        "VISITSTATE_RESTART_FINISHED": False,
        # Its standard error goes to its log, which then also has what it dies of.
        "LOG_FILE": "",
    }
    if not _read(settings.getbool, "LOG_ENABLED", "True or False"):
        chosen |= {"LOG_ENABLED": True, "LOG_LEVEL": "CRITICAL"}
    elif not settings.getpriority("LOG_LEVEL"):
        chosen["LOG_LEVEL"] = "INFO"
    scheduler = settings["SCHEDULER"]
    if scheduler == default_settings.SCHEDULER:
        chosen["SCHEDULER"] = _SCHEDULER
    elif not _is_ours(scheduler):
        raise CommandError(f'Workers need SCHEDULER = "{_SCHEDULER}", but it is {scheduler!r}.')
    return chosen


def _is_ours(scheduler: Any) -> bool:
    try:
        return hasattr(load_object(scheduler), "_is_visitstate")
    except (ImportError, NameError, ValueError):
        return False


def _own_backend(folder: Path) -> SharedBackend:
    if has_job_of_one_process(folder):
        new = shlex.quote(f"{folder}-workers")
        raise CommandError(
            f"The job in {folder} is one for a single process, which scrapy crawl resumes. To go "
            f"on with several workers, run scrapy visitstate copy --jobdir "
            f"{shlex.quote(str(folder))} --to {new}, and then this command with --jobdir {new}."
        )
    return private_backend(folder)


def _shared_backend(url: str, crawl: str, folder: Path) -> SharedBackend:
    backend = database_backend(url, crawl)
    if has_server(folder):
        raise CommandError(
            f"The job in {folder} has a database of its own. Resume it with --jobdir, or set "
            f"JOBDIR to another folder for the crawl {backend.name}."
        )
    if has_job_of_one_process(folder) and not backend.exists():
        raise CommandError(
            f"{folder} has a job, and there is no crawl {backend.name} yet. To go on with the job, "
            "run scrapy visitstate copy first. To start afresh, set JOBDIR to another folder."
        )
    return backend


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
