"""Runs a crawling sub-command in a process of its own, which is confined to the loopback web."""

import json
import multiprocessing
import os
import signal
import sys
import time

import pytest
from scrapy.cmdline import execute

from tests.support.behaviours import respond
from tests.support.isolation import isolate
from tests.support.process import MAX_LIFETIME
from tests.support.recorder import record_to
from tests.support.runner import TIMEOUT


def html(body, head="", **options):
    headers = {"Content-Type": "text/html; charset=utf-8", **options.pop("headers", {})}
    return respond(
        f"<html><head>{head}</head><body>{body}</body></html>", headers=headers, **options
    )


def lines_of(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


class Running:
    """``scrapy visitstate`` with these words, started in *folder*."""

    def __init__(self, web, folder, *words, terminal=None, environment=()):
        self._folder = folder
        for name in ("stdout", "stderr", "records"):
            (folder / name).write_text("")
        arguments = folder, web.dns, [str(word) for word in words], terminal, environment
        self._process = multiprocessing.get_context("forkserver").Process(
            target=_main, args=arguments, daemon=True
        )
        self._process.start()

    def wait(self, code=0):
        self._process.join(TIMEOUT)
        if self._process.exitcode is None:
            self._process.kill()
            pytest.fail(f"The command did not end in {TIMEOUT} s")
        self.out, self.err = ((self._folder / name).read_text() for name in ("stdout", "stderr"))
        assert self._process.exitcode == code, self.out + self.err
        assert "Traceback" not in self.err
        return self

    def signal_when(self, condition, number):
        deadline = time.monotonic() + TIMEOUT
        while not condition():
            assert self._process.is_alive(), (self._folder / "stderr").read_text()
            assert time.monotonic() < deadline
            time.sleep(0.02)
        os.kill(self._process.pid, number)
        return self


def _main(folder, names, words, terminal, environment):
    signal.alarm(MAX_LIFETIME)
    os.chdir(folder)
    for number, path in ((1, "stdout"), (2, terminal or "stderr")):
        os.dup2(os.open(path, os.O_WRONLY | os.O_NOCTTY), number)
    os.environ.update(environment, TERM="xterm")
    record_to("records")
    isolate(names)
    sys.path.append(str(folder))
    execute(["scrapy", "visitstate", *words])
