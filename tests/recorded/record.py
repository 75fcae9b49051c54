"""Records the job in a store's newest format: python -m tests.recorded.record sqlite|postgres"""

import gzip
import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from scrapy.crawler import AsyncCrawlerProcess

from scrapy_visitstate.stores.postgres import schema as postgres_schema
from scrapy_visitstate.stores.sqlite import schema as sqlite_schema
from scrapy_visitstate.stores.sqlite.files import DATABASE
from tests.recorded.job import HERE, SETTINGS, RecordedSpider
from tests.support import postgres_server
from tests.support.isolation import use_bundled_suffixes
from tests.support.runner import BASE_SETTINGS

SQLITE_VERSION = len(sqlite_schema.MIGRATIONS)
POSTGRES_VERSION = len(postgres_schema.MIGRATIONS)


def sqlite_file(version):
    return HERE / f"version-{version}.sqlite3.gz"


def postgres_file(version):
    return HERE / f"postgres-{version}.sql.gz"


def postgres_settings(server, version):
    place = {"VISITSTATE_STORE": server.url, "VISITSTATE_CRAWL": f"version{version}"}
    return place | {"VISITSTATE_ALLOW_PICKLE": True}


def crawl(**settings):
    use_bundled_suffixes()
    process = AsyncCrawlerProcess(SETTINGS | BASE_SETTINGS | settings | {"LOG_LEVEL": "WARNING"})
    process.crawl(RecordedSpider, recording=True)
    process.start()


def record_sqlite():
    with TemporaryDirectory() as folder:
        crawl(JOBDIR=folder)
        return sqlite_file(SQLITE_VERSION), (Path(folder) / DATABASE).read_bytes()


def record_postgres():
    with postgres_server.throwaway() as server:
        crawl(**postgres_settings(server, POSTGRES_VERSION))
        command = [server.programs / "pg_dump", "--inserts", "--no-owner", server.url]
        dump = subprocess.run(command, check=True, capture_output=True).stdout
    # What is left runs on any version of the server, and without psql.
    return postgres_file(POSTGRES_VERSION), re.sub(rb"(?m)^(\\|--|SET ).*\n", b"", dump)


if __name__ == "__main__":
    path, contents = {"sqlite": record_sqlite, "postgres": record_postgres}[sys.argv[1]]()
    path.write_bytes(gzip.compress(contents, mtime=0))
