"""Runs ``scrapy visitstate links`` in a process that can reach only the tests' web."""

import json
import multiprocessing
import os
import signal
from types import SimpleNamespace

from scrapy.cmdline import execute
from scrapy.settings import Settings

from tests.support.isolation import isolate
from tests.support.recorder import record_to
from tests.support.runner import TIMEOUT
from tests.support.settings import short_waits

QUICK = "--delay", "0", "-s", f"VISITSTATE_FAILURES={json.dumps(short_waits(0.01))}"


def _main(words, names, folder):
    os.chdir(folder)
    for number in (1, 2):
        os.dup2(os.open(f"output{number}", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), number)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    record_to(os.devnull)
    isolate(names)
    execute(["scrapy", "visitstate", "links", *words], Settings())


class Links:
    def __init__(self, web, folder):
        self._web, self._folder = web, folder
        self.process = None

    def __call__(self, *words):
        self.start(*words)
        return self.wait()

    def start(self, *words):
        arguments = [str(word) for word in words], self._web.dns, self._folder
        self.process = multiprocessing.get_context("forkserver").Process(
            None, _main, args=arguments
        )
        self.process.start()

    def wait(self):
        self.process.join(TIMEOUT)
        out, err = ((self._folder / f"output{number}").read_text() for number in (1, 2))
        assert self.process.exitcode is not None, err
        assert "Traceback" not in err, err
        return SimpleNamespace(code=self.process.exitcode, out=out, err=err)

    def json(self, *words):
        """With no waits. The result has ``broken`` and ``unchecked``, as reasons by link."""
        result = self(*QUICK, *words, "--json")
        assert result.out, result.err
        result.data = json.loads(result.out)
        for verdict in ("broken", "unchecked"):
            setattr(result, verdict, {x["link"]: x["reason"] for x in result.data[verdict]})
        return result

    def send(self, number):
        os.kill(self.process.pid, number)

    def kill(self):
        if self.process is not None:
            self.process.kill()
            self.process.join()


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    return folder


def anchors(*hrefs):
    return "".join(f'<a href="{href}">link</a>' for href in hrefs)
