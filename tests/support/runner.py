"""Run each crawl in a process of its own, since a reactor cannot be restarted."""

import multiprocessing
import os
import signal
import time
from contextlib import suppress

import pytest
from scrapy.settings import default_settings

from tests.support import process
from tests.support.records import Records
from tests.support.spiders import LinkSpider

#: Only a crawl that hangs should meet it, even on a busy machine.
TIMEOUT = 180

REACTORS = {
    "asyncio": {},
    "twisted": {"TWISTED_REACTOR": "twisted.internet.pollreactor.PollReactor"},
    "none": {"TWISTED_REACTOR_ENABLED": False},
}


def slow_after(first, *others):
    """Cases for ``parametrize``, of which ``make test`` runs only the first."""
    cases = (each if isinstance(each, tuple) else (each,) for each in others)
    return [first, *(pytest.param(*case, marks=pytest.mark.slow) for case in cases)]


on_every_reactor = pytest.mark.parametrize("reactor", slow_after(*REACTORS))
# With no reactor, Scrapy downloads through aiohttp, whose exceptions are not Twisted's.
on_both_http_clients = pytest.mark.parametrize("reactor", slow_after("asyncio", "none"))

BASE_SETTINGS = {
    "TELNETCONSOLE_ENABLED": False,
    "REMOTE_CONTROL_ENABLED": False,
    "LOG_VERSIONS": [],
}

# Importing Scrapy costs more than most of these crawls, so they fork from a process that has done
# it once.
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["tests.support.preload"])


def scrapy_has(setting):
    return hasattr(default_settings, setting)


class Crawl(Records):
    """A crawl, running or ended."""

    def __init__(self, directory, **job):
        super().__init__(directory)
        job |= {"records_path": self.records_path, "log_path": self.log_path}
        self._process = _context.Process(target=process.main, kwargs=job)
        self._process.start()

    @property
    def exit_code(self):
        return self._process.exitcode

    def wait(self, timeout=TIMEOUT, *, check=True):
        """Wait for the end. With *check*, the crawl must exit well and log no traceback."""
        self._process.join(timeout)
        if self.exit_code is None:
            self.kill()
            pytest.fail(f"The crawl did not end in {timeout} s")
        if check:
            assert self.exit_code == 0, self.error
            _, traceback, rest = self.log.partition("Traceback (most recent call last)")
            assert not traceback, rest[:4000]
        return self

    def wait_until(self, condition, timeout=TIMEOUT):
        deadline = time.monotonic() + timeout
        while True:
            downloaded = self.exit_code is not None
            began = time.thread_time()
            if condition():
                return
            assert not downloaded, "The crawl ended before the condition was met"
            assert time.monotonic() < deadline, f"The condition was not met in {timeout} s"
            # A costly condition is tried less often, which leaves the processor to the crawls.
            time.sleep(min(0.02 + 3 * (time.thread_time() - began), 0.25))

    def send_signal(self, number):
        if self.exit_code is None:
            with suppress(ProcessLookupError):  # It has ended, and the news is on its way.
                os.kill(self._process.pid, number)

    def stop(self):
        """Press Ctrl-C once, and wait for the end."""
        self.send_signal(signal.SIGINT)
        return self.wait()

    def kill(self):
        self.send_signal(signal.SIGKILL)
        self._process.join(TIMEOUT)
        return self


class Runner:
    """The ``crawl`` fixture. Call it to run a crawl to its end, or use ``start``."""

    def __init__(self, web, directory, reactor):
        self.crawls = []
        self._web = web
        self._directory = directory
        self._reactor = reactor

    def __call__(self, seeds=(), *, timeout=TIMEOUT, check=True, **options):
        return self.start(seeds, **options).wait(timeout, check=check)

    def start(
        self,
        seeds=(),
        *,
        spider=LinkSpider,
        arguments=None,
        environment=None,
        stock=False,
        jitter=False,
        **settings,
    ):
        """Start a crawl in the background. Keywords in upper case are Scrapy settings.

        *seeds* are URLs or ``seed(...)`` values. *spider*, like any class in the settings, must be
        defined at the top level of a module. *stock* leaves ``SCHEDULER`` at Scrapy's default.
        """
        assert all(name.isupper() for name in settings), f"Not all settings: {list(settings)}"
        defaults = BASE_SETTINGS | REACTORS[self._reactor]
        if not stock:
            defaults["SCHEDULER"] = "scrapy_visitstate.Scheduler"
        if not jitter:
            modern = scrapy_has("DOWNLOAD_DELAY_JITTER")
            defaults["DOWNLOAD_DELAY_JITTER" if modern else "RANDOMIZE_DOWNLOAD_DELAY"] = 0
        crawl = Crawl(
            self._directory / f"crawl-{len(self.crawls)}",
            spider=spider,
            arguments={"seeds": list(seeds), **(arguments or {})},
            settings=defaults | settings,
            environment=environment or {},
            names=self._web.dns,
        )
        self.crawls.append(crawl)
        return crawl
