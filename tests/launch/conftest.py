import json
import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from scrapy_visitstate.stores.folders import SERVER
from scrapy_visitstate.stores.postgres import keeper
from tests.control.command import spawn
from tests.support.postgres_server import PASSWORD
from tests.support.runner import TIMEOUT


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def server_runs(folder):
    return keeper.is_locked(folder / SERVER / keeper.RUNNING)


def items_in(pattern):
    """Those of all the workers' JSON or JSON Lines feeds that match."""
    texts = [path.read_text() for path in Path().glob(pattern)]
    if pattern.endswith(".json"):
        return [item for text in texts for item in json.loads(text)]
    return [json.loads(line) for text in texts for line in text.splitlines()]


class Launcher:
    def __init__(self, *words):
        self.process = spawn(None, "run", *map(str, words), stderr=subprocess.PIPE)

    def workers(self):
        children = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children")
        return sorted(map(int, children.read_text().split()))

    def kill(self, *, with_workers=False):
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGSTOP)
            for pid in self.workers() if with_workers else ():
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            self.process.kill()
        return self.wait()

    def wait(self):
        out, err = self.process.communicate(timeout=TIMEOUT)
        assert PASSWORD not in out + err
        return SimpleNamespace(code=self.process.returncode, out=out, err=err)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SCRAPY_SETTINGS_MODULE", "tests.launch.project")
    return {"SPIDER_MODULES": ["tests.launch.project"]}


@pytest.fixture
def launch(project, postgres_programs):
    """Call it to start ``scrapy visitstate run`` in a process of its own."""

    def start(*words):
        started.append(Launcher(*words))
        return started[-1]

    started = []
    yield start
    for each in started:
        if each.process.returncode is None:
            print(each.kill(with_workers=True).err)
