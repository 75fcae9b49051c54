"""Runs a sub-command's spider: its seeds, folder, settings, progress and exit code."""

import asyncio
import logging
import shlex
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any, Generic, TypeVar
from urllib.parse import urlsplit

from rich.console import Console
from rich.live import Live
from rich.text import Text
from scrapy import Spider, signals
from scrapy.crawler import AsyncCrawlerProcess, Crawler
from scrapy.settings import SETTINGS_PRIORITIES, Settings

from .. import get_frontier
from ..common.text import duration, plural
from ..control.cli.subcommand import Call
from ..control.errors import CommandError, Misuse
from ..control.job.job import Job, open_job
from ..exceptions import ConfigurationError, FrontierClosed
from ..frontier.shortfall import RUN_OUT
from ..seeds import BadLine, read_seeds, seed_url
from ..stores.choice import has_job_of_one_process, open_backend
from .folder import claim_folder
from .plan import AGENT, Plan

SpiderT = TypeVar("SpiderT", bound=Spider)

_DEFAULTS = {
    "SCHEDULER": "scrapy_visitstate.Scheduler",
    "ROBOTSTXT_OBEY": True,
    "CONCURRENT_REQUESTS_PER_DOMAIN": 1,
    "DOWNLOAD_DELAY": 1,
    "DOWNLOAD_MAXSIZE": 256 * 2**20,
    "DOWNLOAD_WARNSIZE": 0,
    # A page that moves on only after a while is read by people, so it is no redirect.
    "METAREFRESH_MAXDELAY": 5,
    # Breadth first, so that a limit keeps the pages that are nearest to the seeds.
    "SCHEDULER_DISK_QUEUE": "scrapy.squeues.PickleFifoDiskQueue",
    "SCHEDULER_MEMORY_QUEUE": "scrapy.squeues.FifoMemoryQueue",
    # Somebody is waiting, and the same command takes up what was left.
    "VISITSTATE_PATIENCE": 60,
    "VISITSTATE_FAILURES": {kind: {"wait": 2, "retries": 2} for kind in ("dns", "connect", "tls")},
    # Scrapy's cookies would have the public suffix list fetched from another site.
    "COOKIES_ENABLED": False,
    "FEED_EXPORT_ENCODING": "utf-8",
    "REMOTE_CONTROL_ENABLED": False,
    "TELNETCONSOLE_ENABLED": False,
}
_MOST_WARNINGS = 20
#: The warnings that a command puts in its own words.
_IN_THE_SUMMARY = "The crawl is incomplete", "There was nothing to do", "Got data loss"
_REDRAW = 0.25
#: The reasons to close whose cause the user has chosen with -s.
_CHOSEN = "closespider_"
_CAUSES = {
    "errors": "had an error status",
    "failed": "could not be fetched",
    "forbidden": "robots.txt forbids",
    "over_limit": "went over --max-pages",
    "traps": "led into crawler traps",
}
_TROUBLES = {
    "hosts_purged": "The site has stopped answering",
    "pages_lost": "Many pages could not be fetched",
    "pages_waiting": "A site has asked for a long wait",
    "network_outage": "The network is down",
    "disk_full": "The disk is full",
}


@dataclass(frozen=True)
class Run(Generic[SpiderT]):
    """A crawl that has ended."""

    plan: Plan
    spider: SpiderT
    stats: Mapping[str, Any]
    #: Scrapy's close reason, which is "shutdown" after Ctrl-C.
    reason: str
    seconds: float

    @property
    def took(self) -> str:
        return duration(self.seconds)

    def check(self, *, is_empty: bool = False) -> None:
        """Raise what gives an incomplete or empty crawl its last line and its exit code."""
        resume = " The same command resumes it." if self.plan.out else ""
        if self.reason == "shutdown":
            raise KeyboardInterrupt(resume.strip())
        if self.reason == "nothing_fetched" or (is_empty and self.reason == "finished"):
            raise CommandError("No page could be fetched. Check the URL and the network.")
        if self.reason != "finished" and not self.reason.startswith(_CHOSEN):
            trouble = _TROUBLES.get(self.reason, f"It ended with {self.reason}")
            raise CommandError(f"The crawl is incomplete. {trouble}.{resume}")


@contextmanager
def ended_job(plan: Plan) -> Iterator[Job | None]:
    """Open the plan's job if its last run did all that it could, and so is not to be resumed."""
    with _job_of(plan) as job:
        has_ended = job and job.summary.get("reason") in RUN_OUT and not job.archive.is_running
        yield job if has_ended else None


@contextmanager
def _job_of(plan: Plan) -> Iterator[Job | None]:
    if plan.jobdir is None or not has_job_of_one_process(plan.jobdir):
        yield None
        return
    backend = open_backend({"JOBDIR": str(plan.jobdir)})
    assert backend is not None
    with open_job(backend) as job:
        yield job


def left_out(plan: Plan, counts: Mapping[str, int]) -> Iterator[str]:
    """Yield a summary's lines about the URLs that gave nothing."""
    causes = [f"{counts[name]:,} {words}" for name, words in _CAUSES.items() if counts.get(name)]
    if causes:
        yield f"Of the other URLs, {', '.join(causes)}."
        jobdir = shlex.quote(str(plan.jobdir))
        yield f"To see which: scrapy visitstate report --run last --jobdir {jobdir}"


def require(extra: str, *modules: str) -> None:
    """Refuse to go on unless the modules of an extra are installed."""
    if missing := [name for name in modules if find_spec(name) is None]:
        raise CommandError(
            f"This needs {', '.join(missing)}. Install scrapy-visitstate with its extra "
            f"[{extra}], or run: pip install {' '.join(missing)}"
        )


def make_plan(call: Call, seeds: Sequence[str] | None = None) -> Plan:
    """Read the shared flags and claim the folder. The seeds are by default those of the flags."""
    options = call.options
    if {"JOBDIR", "VISITSTATE_STORE"} & _given_settings(call).keys():
        raise Misuse("This command keeps its job in --out, and not in JOBDIR or VISITSTATE_STORE.")
    plan = Plan(
        read_urls(call) if seeds is None else seeds,
        options.out,
        options.depth,
        options.max_pages,
        options.include,
        options.exclude,
    )
    if plan.out is not None:
        try:
            return replace(plan, is_first=claim_folder(options.command, plan))
        except ConfigurationError as error:
            raise CommandError(str(error)) from None
    return plan


def read_urls(call: Call) -> list[str]:
    """Return the seeds of the command line and of ``--seeds``, each once."""
    urls = []
    for text in call.options.urls:
        try:
            urls.append(seed_url(text))
        except ValueError as error:
            raise Misuse(f"{text!r}: {error}. Give a URL such as https://example.org/.") from None
    if (file := call.options.seeds) is not None:
        for entry in read_seeds(file, column=call.options.column):
            if isinstance(entry, BadLine):
                call.terminal.warn(f"Skipped {entry}")
            else:
                urls.append(entry.url)
    if not urls:
        raise Misuse(f"{file} has no URL." if file else "Give a URL, or a file of them in --seeds.")
    if any("@" in urlsplit(url).netloc for url in urls):  # It would be in every line of results.
        raise Misuse("A seed has a user name or a password in it. Give the URL without them.")
    return list(dict.fromkeys(url.partition("#")[0] for url in urls))


def run_spider(
    call: Call,
    spider_class: type[SpiderT],
    plan: Plan,
    settings: Mapping[str, Any] | None = None,
    **arguments: Any,
) -> Run[SpiderT]:
    """Crawl until the end or Ctrl-C. The spider gets ``plan`` and the arguments as keywords.

    ``settings`` override the shared defaults, and the user's override them.
    """
    began = time.monotonic()
    chosen = _settings(call, plan, settings or {})
    with _warnings_shown(call, is_wanted=not chosen.getbool("LOG_ENABLED")):
        try:
            process = AsyncCrawlerProcess(chosen)
            crawler = process.create_crawler(spider_class)
            task = process.crawl(crawler, plan=plan, **arguments)
            with closing(_Progress(crawler)):
                process.start()
            if task.done() and not task.cancelled():
                task.result()
        except ConfigurationError as error:
            with _job_of(plan) as job:
                if job is not None and job.archive.is_running:
                    advice = "Wait for it, or give --out another folder."
                    raise CommandError(f"Another run is using {plan.out}. {advice}") from None
            raise CommandError(str(error)) from None
        except Exception as error:
            if not (given := _given_settings(call)):
                raise
            # Scrapy does not say which setting it could not use.
            raise Misuse(f"{error}. Check the value of {' and '.join(given)}.") from None
    if not isinstance(crawler.spider, spider_class):
        raise KeyboardInterrupt
    stats = crawler.stats.get_stats()
    reason = stats.get("finish_reason", "shutdown")
    return Run(plan, crawler.spider, stats, reason, time.monotonic() - began)


def _settings(call: Call, plan: Plan, own: Mapping[str, Any]) -> Settings:
    """Make the settings afresh, so that those of a project around us have no effect."""
    settings = Settings(_DEFAULTS)
    settings["USER_AGENT"] = f"{AGENT}/{version('scrapy-visitstate')}"
    # No wait is to be shorter than --delay says. The setting has a new name in newer Scrapy.
    has_jitter = "DOWNLOAD_DELAY_JITTER" in settings
    settings["DOWNLOAD_DELAY_JITTER" if has_jitter else "RANDOMIZE_DOWNLOAD_DELAY"] = 0
    settings.setdict(dict(own), "spider")
    if call.options.delay is not None:
        settings.set("DOWNLOAD_DELAY", call.options.delay, "cmdline")
    given = _given_settings(call)
    settings["LOG_ENABLED"] = "LOG_FILE" in given or "LOG_LEVEL" in given
    settings.setdict(given, "cmdline")
    if plan.jobdir is not None:
        settings["JOBDIR"] = str(plan.jobdir)
    return settings


def _given_settings(call: Call) -> dict[str, Any]:
    settings, priority = call.settings, SETTINGS_PRIORITIES["cmdline"]
    return {name: settings[name] for name in settings if settings.getpriority(name) == priority}


class _Warnings(logging.Handler):
    """Shows the first warnings of the log, each as one line."""

    def __init__(self, call: Call) -> None:
        super().__init__(logging.WARNING)
        self._terminal = call.terminal
        self._count = 0

    def emit(self, record: logging.LogRecord) -> None:
        # A crawl that cannot start raises its error too, and that is the one that is shown.
        if record.levelno >= logging.CRITICAL or record.name == "py.warnings":
            return
        if str(record.msg).startswith(_IN_THE_SUMMARY):
            return
        self._count += 1
        if self._count <= _MOST_WARNINGS:
            cause = f": {record.exc_info[1]!r}" if record.exc_info else ""
            self._terminal.warn(record.getMessage().partition("\n")[0] + cause)
        elif self._count == _MOST_WARNINGS + 1:
            self._terminal.warn("There are more warnings. -s LOG_LEVEL=WARNING shows them all.")


@contextmanager
def _warnings_shown(call: Call, *, is_wanted: bool) -> Iterator[None]:
    handler = _Warnings(call)
    if is_wanted:
        logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)


class _Progress:
    """One line that is redrawn while the crawl runs, if standard error is a terminal."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        console = Console(stderr=True)
        self._live = Live(
            console=console, auto_refresh=False, transient=True, redirect_stdout=False
        )
        self._task: asyncio.Task[None] | None = None
        settings = crawler.settings
        is_logging = settings.getbool("LOG_ENABLED") and not settings["LOG_FILE"]
        if console.file.isatty() and console.is_interactive and not is_logging:
            crawler.signals.connect(self._begin, signals.spider_opened)

    def close(self) -> None:
        self._live.stop()

    def _begin(self) -> None:
        self._live.start()
        self._task = asyncio.ensure_future(self._redraw())

    async def _redraw(self) -> None:
        began = time.monotonic()
        with suppress(FrontierClosed):
            while True:
                fetched = self._crawler.stats.get_value("response_received_count", 0)
                queued = await get_frontier(self._crawler).count()
                took = duration(time.monotonic() - began)
                line = f"{plural(fetched, 'URL')} fetched, {queued:,} queued, {took}"
                if not self._crawler.crawling:
                    line = "Waiting for the downloads under way. Ctrl-C again stops at once."
                self._live.update(Text(line), refresh=True)
                await asyncio.sleep(_REDRAW)
