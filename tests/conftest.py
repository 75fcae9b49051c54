import gc
import multiprocessing.process
import os
import subprocess
from time import monotonic

import pytest

pytest.register_assert_rewrite(
    "tests.log.troubled",
    "tests.plugins.browser",
    "tests.support",
    "tests.control.command",
    "tests.disk.job",
)

from tests.control.command import Command  # noqa: E402
from tests.disk.job import Job  # noqa: E402
from tests.support import nginx as nginx_server  # noqa: E402
from tests.support import postgres_server  # noqa: E402
from tests.support.runner import Runner, scrapy_has  # noqa: E402
from tests.support.web import Web  # noqa: E402

LOG_LINES_IN_REPORT = 100


@pytest.fixture
def web(tmp_path):
    created = monotonic()
    web = Web(tmp_path / "dns")
    yield web
    print(web.describe(since=created))  # pytest shows this only if the test fails.
    web.close()


def pytest_addoption(parser):
    parser.addoption("--no-processes", action="store_true", help="skip tests that start a process")


@pytest.fixture(scope="session", autouse=True)
def no_processes(request):
    def skip(*_, **__):
        pytest.skip("It starts a process")

    with pytest.MonkeyPatch.context() as patch:
        if request.config.getoption("--no-processes"):
            patch.setattr(subprocess, "Popen", skip)
            patch.setattr(multiprocessing.process.BaseProcess, "start", skip)
        yield


def pytest_collection_finish():
    # The sites are served by this process, so a long collection of garbage would blur their times.
    gc.freeze()


def pytest_terminal_summary(terminalreporter):
    if not postgres_server.is_installed():
        terminalreporter.line(f"Tests of shared crawls cannot run. {postgres_server.MISSING}")


@pytest.fixture(scope="session")
def postgres_programs():
    if not postgres_server.is_installed():
        (pytest.fail if os.environ.get("REQUIRE_SERVERS") else pytest.skip)("No PostgreSQL")


@pytest.fixture(scope="session")
def postgres(postgres_programs):
    """A server for all the tests of this process. None of them may stop it."""
    with postgres_server.throwaway() as server:
        yield server


@pytest.fixture
def nginx():
    """Call it for a context in which an nginx runs."""
    if nginx_server.PROGRAM is None:
        (pytest.fail if os.environ.get("REQUIRE_SERVERS") else pytest.skip)("No nginx")
    return nginx_server.nginx


@pytest.fixture
def location(postgres):
    """A crawl that does not exist yet."""
    return postgres.new_crawl()


@pytest.fixture
def reactor():
    """A key of ``REACTORS``. Parametrize it to run a test's crawls on others."""
    return "asyncio"


@pytest.fixture
def crawl(web, tmp_path, reactor):
    if reactor == "none" and not scrapy_has("TWISTED_REACTOR_ENABLED"):
        pytest.skip("This version of Scrapy needs a reactor")
    runner = Runner(web, tmp_path, reactor)
    yield runner
    for each in runner.crawls:
        each.kill()
        print(each.log_path, *each.log.splitlines()[-LOG_LINES_IN_REPORT:], sep="\n")


@pytest.fixture
def job(crawl, tmp_path):
    return Job(crawl, tmp_path)


@pytest.fixture
def command(tmp_path, capsys):
    return Command(tmp_path / "job", capsys)
