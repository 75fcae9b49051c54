"""However a job is stopped and run again, its feed is what Scrapy writes in one run."""

import csv
import gzip
import json
import os
from contextlib import nullcontext
from time import time_ns

import pytest
from scrapy.exceptions import CloseSpider
from scrapy.exporters import CsvItemExporter, JsonItemExporter, JsonLinesItemExporter

from scrapy_visitstate.engine.loop import sleep
from scrapy_visitstate.engine.runtime import runtime_of
from scrapy_visitstate.features.feeds.feeds import Feeds
from scrapy_visitstate.features.feeds.local import LocalFeed
from tests.disk.job import COMMITTED, die, plant_tree
from tests.shared.cluster import SHORT_CLAIM, Cluster
from tests.support.feed_servers import Folder, ftp_server
from tests.support.runner import slow_after
from tests.support.spiders import LinkSpider

GZIP = {"postprocessing": ["scrapy.extensions.postprocessing.GzipPlugin"]}


class OneHeader(CsvItemExporter):
    def __init__(self, file, **options):
        super().__init__(file, include_headers_line=file.tell() == 0, **options)


class Preamble(CsvItemExporter):
    def __init__(self, file, **options):
        super().__init__(file, delimiter=";", **options)

    def start_exporting(self):
        self.stream.write("sep=;\r\n")


class Totals(CsvItemExporter):
    def finish_exporting(self):
        self.csv_writer.writerow(["the end"])
        super().finish_exporting()


class Wrapped(JsonItemExporter):
    def start_exporting(self):
        self.file.write(b'{"tags": ["a"], "items": [')

    def finish_exporting(self):
        self.file.write(b"]}\n")


class Separated(JsonLinesItemExporter):
    is_first = True

    def export_item(self, item):
        self.file.write(b"first\n" if self.is_first else b"---\n")
        self.is_first = False
        super().export_item(item)


class Unique(JsonItemExporter):
    last = None

    def export_item(self, item):
        if item != self.last:
            super().export_item(item)
        self.last = item


class Dated(JsonItemExporter):
    def start_exporting(self):
        self.file.write(b'{"began": %d, "items": [' % time_ns())

    def finish_exporting(self):
        self.file.write(b'], "ended": %d}' % time_ns())


class Late(JsonItemExporter):
    items = ()

    def export_item(self, item):
        self.items = (*self.items, item)

    def finish_exporting(self):
        for item in self.items:
            super().export_item(item)
        super().finish_exporting()


EXPORTERS = {
    each.__name__.lower(): each
    for each in (OneHeader, Preamble, Totals, Wrapped, Separated, Unique, Dated, Late)
}
DIALECTS = {
    "escaped": {"doublequote": False, "escapechar": "\\"},
    "apostrophe": {"quotechar": "'", "lineterminator": "\n"},
    "unquoted": {"quoting": csv.QUOTE_NONE, "escapechar": "\\", "delimiter": "|"},
    "mac": {"lineterminator": "\r"},
    "unix": {"dialect": "unix"},
    "headless": {"include_headers_line": False},
}
KINDS = {
    **{name: {"format": name} for name in ("csv", "jl", "json", "xml", "pickle")},
    **{name: {"format": name} for name in EXPORTERS if name not in ("dated", "late")},
    **{name: {"format": "csv", "item_export_kwargs": each} for name, each in DIALECTS.items()},
    **{
        f"{form}-{encoding}": {"format": form, "encoding": encoding}
        for form in ("csv", "jl", "json", "xml", "oneheader")
        for encoding in ("utf-16", "utf-32", "utf-8-sig")
    },
    **{f"{form}-{n}": {"format": form, "indent": n} for form in ("json", "xml") for n in (None, 2)},
    **{f"{form}.gz": {"format": form, **GZIP} for form in ("csv", "json", "xml", "wrapped")},
    "csv-utf-16.gz": {"format": "csv", "encoding": "utf-16", **GZIP},
    "renamed": {"format": "csv", "fields": {"text": "Text", "url": "Address"}},
}


class Chain(LinkSpider):
    """Each page links to the next, so the items have one order. It may end at a page."""

    stop_at = kill_at = tear_at = None

    async def parse(self, response):
        number = int(response.url.rpartition("/")[2])
        item = {"url": response.url, "text": '27" monitor' if number % 2 else "it's, é\nb"}
        if number:  # Only the first item sets the columns.
            item = {"extra": number, **dict(reversed(item.items()))}
        if number in (self.kill_at, self.tear_at):
            await sleep(COMMITTED)
            self.die_before_the_commit(tears=number == self.tear_at)
        yield item
        for request in self.follow(response):
            yield request
        if number == self.stop_at:
            raise CloseSpider("shutdown")

    def die_before_the_commit(self, *, tears):
        """The next item is written, or half of it is, and no commit follows."""
        feeds = runtime_of(self.crawler).find(Feeds)
        feeds.written.add(feeds.flush)
        feeds.written.add(die)
        if tears:
            write = LocalFeed._write

            def write_half(feed, content):
                feed._file = TornFile(feed._file)
                write(feed, content)

            LocalFeed._write = write_half


class TornFile:
    def __init__(self, file):
        self._file = file

    def write(self, data):
        self._file.write(data[: len(data) // 2])
        die()


def options_for(place, kinds, **options):
    feeds = {place.prefix + name: kind | options for name, kind in kinds.items()}
    return {"spider": Chain, "FEEDS": feeds, "FEED_EXPORTERS": EXPORTERS, "LOG_LEVEL": "INFO"}


def contents(place):
    files = place.files().items()
    return {name: gzip.decompress(data) if name.endswith(".gz") else data for name, data in files}


@pytest.fixture
def seeds(web):
    return plant_tree([web.site()], 8, branches=1)[:1]


@pytest.fixture
def out(tmp_path):
    return Folder(tmp_path / "out")


@pytest.fixture
def stock(crawl, seeds, tmp_path):
    """Call it for what Scrapy writes in one run."""

    def run(kinds):
        place = Folder(tmp_path / "stock")
        crawl(seeds, stock=True, **options_for(place, kinds))
        return contents(place)

    return run


@pytest.mark.parametrize(
    ("storage", "overwrite"), slow_after(("file", True), ("file", False), ("ftp", True))
)
def test_stop_kill_and_rerun(job, seeds, stock, out, tmp_path, storage, overwrite):
    with ftp_server(tmp_path / "ftp") if storage == "ftp" else nullcontext(out) as place:
        for name in KINDS if overwrite else ():
            (place.path / name).write_text("stale")
        options = options_for(place, KINDS, overwrite=overwrite)
        job(seeds, arguments={"stop_at": 2}, **options)
        job.crash(seeds, arguments={"kill_at": 5}, **options)
        assert job(seeds, **options).reason == "finished"
        expected = stock(KINDS)
        assert contents(place) == expected
        job(seeds, **options)
        assert contents(place) == expected


@pytest.mark.parametrize("name", slow_after("escaped", "csv-utf-16", "csv.gz"))
def test_write_that_was_cut_short_is_taken_back(job, seeds, stock, out, name):
    kinds = {name: KINDS[name]}
    job.crash(seeds, arguments={"tear_at": 3}, **options_for(out, kinds))
    job(seeds, **options_for(out, kinds))
    assert contents(out) == stock(kinds)


@pytest.mark.slow
def test_write_that_was_cut_short_in_a_shared_crawl(crawl, postgres, seeds, stock, out):
    kinds, cluster = {"escaped": KINDS["escaped"]}, Cluster(crawl, postgres)
    options = options_for(out, kinds, overwrite=True) | {"VISITSTATE_CLAIM_TIME": SHORT_CLAIM}
    cluster.add(seeds, arguments={"tear_at": 3}, **options).wait(check=False)
    cluster(seeds, **options)
    assert contents(out) == stock(kinds)


@pytest.mark.slow
def test_batch_that_no_run_returns_to_is_cut_too(job, seeds, stock, out):
    options = options_for(out, {"%(batch_id)d": KINDS["jl"]}, batch_item_count=5, overwrite=True)
    job.crash(seeds, arguments={"tear_at": 3}, **options)
    job(seeds, **options)
    assert (
        b"".join(data for _, data in sorted(out.files().items())) == stock({"a": KINDS["jl"]})["a"]
    )


def test_exporters_whose_output_varies_or_comes_late(job, seeds, out):
    options = options_for(out, {"dated": {"format": "dated"}, "late": {"format": "late"}})
    job(**options)
    job(seeds, arguments={"stop_at": 2}, **options)
    job(seeds, **options)
    dated, late = (json.loads(out.files()[name]) for name in ("dated", "late"))
    assert dated["items"] == late
    assert [item.get("extra", 0) for item in late] == list(range(8))


@pytest.mark.parametrize("ending", slow_after("stop_at", "kill_at"))
def test_what_the_user_has_changed_between_runs_stays(job, seeds, out, ending):
    options = options_for(out, {name: KINDS[name] for name in ("jl", "escaped")}, overwrite=True)
    job(seeds, arguments={ending: 3}, check=False, **options)
    with (out.path / "escaped").open("ab") as file:
        file.write(b'mine,5" nail')
    os.truncate(out.path / "jl", out.files()["jl"].rindex(b"{"))
    edited = out.files()
    job(seeds, **options)
    for name, data in out.files().items():
        assert data.startswith(edited[name])
        assert data.endswith(b"\n")
        assert all(b"/%d" % number in data for number in range(8) if number != 3)
    assert b"nail\nhttp" in out.files()["escaped"]


@pytest.mark.slow
def test_compressed_document_that_the_user_has_replaced_is_refused(job, seeds, out):
    options = options_for(out, {"json.gz": KINDS["json.gz"]}, overwrite=True)
    job(seeds, arguments={"stop_at": 2}, **options)
    (out.path / "json.gz").write_bytes(gzip.compress(b'["mine"]'))
    assert job(seeds, check=False, **options).error.name == "ConfigurationError"
    assert contents(out) == {"json.gz": b'["mine"]'}
