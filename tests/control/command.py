"""Ways to run ``scrapy visitstate``, and jobs that are made without a crawl."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import pytest
from scrapy import Request
from scrapy.cmdline import execute
from scrapy.settings import Settings
from scrapy.utils.request import fingerprint

from scrapy_visitstate.common.origins import split_origin
from scrapy_visitstate.frontier.answers import SavedHost
from scrapy_visitstate.frontier.records import QueueKey, Record, seen_key
from scrapy_visitstate.frontier.store import unheard
from scrapy_visitstate.frontier.tables import Table
from scrapy_visitstate.stores.sqlite.store import SQLiteStore
from scrapy_visitstate.tasks.progress import TASKS
from tests.support.runner import TIMEOUT

#: Markup for a browser, for rich and for a terminal, in a text that a spreadsheet would run.
HOSTILE = "=1+1 <img src=x onerror=alert(1)> [bold]x[/nope] \x1b[2J\x9b\u202e"


class Command:
    """Runs it in this process, through Scrapy's own command line."""

    def __init__(self, folder, capsys):
        self.folder = folder
        self._capsys = capsys

    def run(self, *words, **settings):
        self._capsys.readouterr()
        with pytest.raises(SystemExit) as end:
            execute(["scrapy", "visitstate", *map(str, words)], Settings(settings))
        out, err = self._capsys.readouterr()
        return SimpleNamespace(code=end.value.code, out=out, err=err)

    def __call__(self, *words):
        result = self.run(*words, "--jobdir", self.folder)
        assert result.code == 0, result.err
        return result.out

    def json(self, *words):
        return json.loads(self(*words, "--json"))

    def error(self, *words, code=1):
        result = self.run(*words, JOBDIR=str(self.folder))
        assert (result.code, result.out) == (code, "")
        [line] = result.err.splitlines()
        return line

    def queued(self):
        return sorted(self("export", "--format", "urls").splitlines())


def spawn(folder, *words, **options):
    place = [] if folder is None else ["--jobdir", str(folder)]
    arguments = [sys.executable, "-m", "scrapy", "visitstate", *words, *place]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    # Tests that a shell runs in the background would pass on its deafness to Ctrl-C.
    options["preexec_fn"] = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    return subprocess.Popen(
        arguments, stdout=subprocess.PIPE, text=True, env=environment, **options
    )


def in_second_process(folder, *words):
    with spawn(folder, *words, "--json") as process:
        out, _ = process.communicate(timeout=TIMEOUT)
    assert process.returncode == 0
    return json.loads(out)


@contextmanager
def dashboard_of(folder, *words):
    with spawn(folder, "dashboard", "--port", "0", "--json", *words) as process:
        try:
            yield SimpleNamespace(**json.loads(process.stdout.readline()), process=process)
        finally:
            process.kill()


def make_job(folder, urls, states=None, payload=b"cannot be unpickled"):
    """A stopped job. *states* has the saved states of some hosts."""
    store = SQLiteStore(folder, keeps_log=True)
    for url in urls:
        number, key = store.new_id(), seen_key(fingerprint(Request(url)))
        record = Record(number, QueueKey(*split_origin(url)), url, key, payload, sequence=number)
        store.add(record, store.clock(), unheard)
    for name, state in (states or {}).items():
        store.save([SavedHost(name, state, {})])
        store.counters["purged_visit_states"] += state.get("trouble") == "purged"
    store.close(store.clock())


def pages(host, count):
    return [f"https://{host}/{number}" for number in range(count)]


def troubled(host, trouble, reason):
    health = {"purged_in": 1} if trouble == "purged" else {"broken_since": 1.0}
    visit = {"health": {**health, "reason": reason, "failures": 3}}
    return {host: {"trouble": trouble, "visits": {f"https://{host}": visit}}}


def plant_tasks_and_revisits(folder):
    store = SQLiteStore(folder)
    store.counters.update(revisit_pages=1200, revisit_per_day=48)
    counters = {"checked": 9, "filtered": 0, "queued": 9, "met_before": 0, "downloaded": 4}
    counters |= {"cache_hits": 0, "failed": 1, "cancelled": 0}
    for state in ("running", "finished"):
        fact = {"url": "https://a.test/", "state": state, "counters": counters, "arrived_at": 1}
        Table(store, TASKS).put(
            state, dict.fromkeys(("stop_reason", "started_at", "ended_at")) | fact
        )
    store.counters.update(["tasks/running", "tasks/finished"])
    store.close(store.clock())
