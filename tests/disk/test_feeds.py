"""Every item of a page that is done can be read back, by its format's usual reader."""

import bz2
import csv
import gzip
import io
import json
import lzma
import marshal
import pickle
import re
import secrets
import shutil
from contextlib import suppress
from itertools import product
from pathlib import Path
from xml.etree import ElementTree as ET

import pytest

from scrapy_visitstate.stores.folders import SPOOLS, has_undelivered_items
from tests.disk.job import LIGHT, QuickCommits, plant_tree
from tests.shared.cluster import Cluster
from tests.support.feed_servers import Bucket, Folder, ftp_server, serving
from tests.support.runner import on_every_reactor, slow_after
from tests.support.spiders import LinkSpider

PLUGINS = {"gz": ("GzipPlugin", gzip), "bz2": ("Bz2Plugin", bz2), "xz": ("LZMAPlugin", lzma)}
FORMATS = ["jsonlines", "csv", "json", "xml", "pickle", "marshal"]
AWKWARD = 'a "quoted", é\nline'


class Texts(LinkSpider):
    def parse(self, response):
        yield {"url": response.url, "text": AWKWARD}
        yield from self.follow(response)


def feeds_for(place, names, **options):
    """The names are such as a.csv and b.json.gz."""
    feeds = {}
    for name in names:
        _, form, *packing = name.split(".")
        plugins = [f"scrapy.extensions.postprocessing.{PLUGINS[each][0]}" for each in packing]
        feeds[place.prefix + name] = {"format": form, **options}
        feeds[place.prefix + name] |= {"postprocessing": plugins} if plugins else {}
    return {"FEEDS": feeds, **place.settings}


def read(name, content):
    form, *packing = re.search(r"\.([a-z][a-z2.]+)$", name)[1].split(".")
    content = PLUGINS[packing[0]][1].decompress(content) if packing else content
    if form == "jsonlines":
        return [json.loads(line) for line in content.splitlines()]
    if form == "csv":
        return list(csv.DictReader(io.StringIO(content.decode(), newline="")))
    if form == "json":
        return json.loads(content)
    if form == "xml":
        return [{field.tag: field.text for field in item} for item in ET.fromstring(content)]
    file, items = io.BytesIO(content), []
    with suppress(EOFError):
        while True:
            items.append((pickle if form == "pickle" else marshal).load(file))
    return items


def urls_by_feed(place):
    """The files of one feed differ only in what follows a dash."""
    found = {}
    for name, content in place.files().items():
        items = read(name, content)
        assert all(item["text"] == AWKWARD for item in items)
        feed = re.sub(r"-[\dT.+-]*\d", "", name)
        found[feed] = sorted([*found.get(feed, ()), *(item["url"] for item in items)])
    return found


@pytest.fixture(scope="module")
def s3_port():
    """Mark its tests slow: the environment of ``make test`` has no moto."""
    with serving("moto.server", "-H", "127.0.0.1", "-p", "PORT") as port:
        yield port


@pytest.fixture
def place(request, tmp_path):
    if request.param == "ftp":
        with ftp_server(tmp_path / "ftp") as server:
            yield server
    elif request.param == "s3":
        yield Bucket(request.getfixturevalue("s3_port"), f"b{secrets.token_hex(4)}")
    else:
        yield Folder(tmp_path / "out")


def at(*places):
    return pytest.mark.parametrize("place", places, indirect=True)


def names(stem, formats, packings=("", ".gz", ".bz2", ".xz")):
    return [f"{stem}.{form}{packing}" for form, packing in product(formats, packings)]


@at(*slow_after("local", "ftp", "s3"))
def test_three_kills_and_a_clean_stop(web, job, place):
    site = web.site()
    urls = plant_tree([site], 50)
    fixed = names("one", ["jsonlines", "csv", "pickle"]) + names(
        "one", ["json", "xml"], ["", ".gz"]
    )
    dated = names("dated-%(batch_time)s", FORMATS, ["", ".gz"])
    batches = names("batch-%(batch_id)d", ["csv", "json"], ["", ".bz2"])
    if isinstance(place, Bucket):  # Each file costs a new S3 client, which is slow to make.
        fixed, dated, batches = fixed[::5], dated[::3], batches[-1:]
    options = feeds_for(place, fixed + dated)
    options["FEEDS"] |= feeds_for(place, batches, batch_item_count=7)["FEEDS"]
    options |= {"spider": Texts, "EXTENSIONS": {QuickCommits: 0}, "DOWNLOAD_DELAY": 0.05, **LIGHT}
    for end in ("kill", "kill", "stop", "kill"):
        running = job.start(urls[:1], **options)
        running.wait_until(lambda running=running: len(running.items) >= 8)
        getattr(running, end)()
    last = job(urls[:1], **options)
    assert (last.reason, last.logged(level="WARNING")[1:]) == ("finished", [])
    found = urls_by_feed(place)
    assert len(found) == len(options["FEEDS"])
    assert {feed: set(each) for feed, each in found.items()} == {feed: set(urls) for feed in found}
    assert not has_undelivered_items(job.folder)


@at("local")
@pytest.mark.parametrize("packing", PLUGINS)
def test_member_that_was_cut_short_keeps_its_whole_lines(web, job, place, packing):
    lines = [
        json.dumps({"url": f"old{n}", "text": AWKWARD, "x": secrets.token_hex(9)}) for n in range(9)
    ]
    compress = PLUGINS[packing][1].compress
    whole, cut = compress(f"{lines[0]}\n".encode()), compress("\n".join(lines[1:]).encode())
    stems = {"byte": 1, "half": len(cut) // 2, "most": len(cut) - 3}
    for stem, size in stems.items():
        (place.path / f"{stem}.jsonlines.{packing}").write_bytes(whole + cut[:size])
    url = web.site().url()
    job([url], spider=Texts, **feeds_for(place, [f"{stem}.jsonlines.{packing}" for stem in stems]))
    found = urls_by_feed(place)
    assert found[f"byte.jsonlines.{packing}"] == [url, "old0"]
    assert found[f"half.jsonlines.{packing}"][:2] == [url, "old0"]
    assert found[f"most.jsonlines.{packing}"] == [url, *(f"old{n}" for n in range(8))]


class Shuffled(LinkSpider):
    def parse(self, response):
        item = {"url": response.url, "text": AWKWARD, "extra": 1}
        yield {name: item[name] for name in self.columns}


@at("local", "ftp")
def test_csv_has_one_header_until_it_gets_a_new_column(web, job, place):
    urls = web.site().urls(4)
    runs = ["url", "text"], ["text", "url"], ["url"], ["url", "extra"]
    for url, columns in zip(urls, runs, strict=True):
        job([url], spider=Shuffled, arguments={"columns": columns}, **feeds_for(place, ["a.csv"]))
    assert list(csv.reader(io.StringIO(place.files()["a.csv"].decode(), newline=""))) == [
        *(["url", "text"], [urls[0], AWKWARD], [urls[1], AWKWARD], [urls[2], ""]),
        *(["url", "extra"], [urls[3], "1"]),
    ]


@pytest.mark.parametrize(
    ("place", "name"),
    [
        pytest.param("s3", "a.jsonlines", marks=pytest.mark.slow),
        ("ftp", "a.json"),
        ("local", "a.xml.gz"),
    ],
    indirect=["place"],
)
def test_run_that_cannot_append_stops_with_a_uri_that_works(web, job, place, name):
    first, second = web.site().urls(2)
    job([first], spider=Texts, **feeds_for(place, [name]))
    shutil.rmtree(job.folder / SPOOLS)  # An older release has kept no copy of the items.
    refused = job([second], spider=Texts, check=False, **feeds_for(place, [name]))
    assert (refused.error.name, refused.fetched) == ("ConfigurationError", [])
    assert "hunter2" not in refused.error.message
    suggested = refused.error.message.rpartition("/")[2]
    job([second], spider=Texts, **feeds_for(place, [suggested]))
    assert urls_by_feed(place) == {name: [first, second]}


@at("ftp")
@on_every_reactor
def test_items_of_a_failed_upload_are_sent_by_the_next_run(web, job, place):
    urls, wrong = web.site().urls(5), Folder(place.path, place.prefix.replace("hunter2", "x"))

    def feeds(where):
        options = feeds_for(where, ["a.jsonlines"])
        options["FEEDS"] |= feeds_for(where, ["b-%(batch_id)d.json"], batch_item_count=2)["FEEDS"]
        return options

    failed = job(urls, spider=Texts, check=False, **feeds(wrong))
    assert (failed.reason, place.files()) == ("feed_error", {})
    assert failed.logged("the next run sends them", level="ERROR")
    resumed = job(urls, spider=Texts, **feeds(place))
    assert (resumed.reason, resumed.fetched) == ("finished", [])
    assert urls_by_feed(place) == {"a.jsonlines": urls, "b.json": urls}


@at("ftp")
def test_items_follow_a_feed_whose_uri_has_been_mended(web, job, place):
    urls = web.site().urls(3)
    nowhere = Folder(place.path, "ftp://127.0.0.1:1/")
    assert (
        job(urls[:2], spider=Texts, check=False, **feeds_for(nowhere, ["a.json"])).reason
        == "feed_error"
    )
    job(urls, spider=Texts, **feeds_for(place, ["a.json"]))
    assert urls_by_feed(place) == {"a.json": urls}


@at("ftp")
def test_append_that_was_cut_short_is_done_again_from_where_it_began(web, job, place, tmp_path):
    urls, options = web.site().urls(3), feeds_for(place, ["a.jsonlines.gz"])
    job(urls[:1], spider=Texts, **options)
    earlier = place.files()["a.jsonlines.gz"]
    wrong = Folder(place.path, place.prefix.replace("hunter2", "x"))
    job(urls, spider=Texts, check=False, **feeds_for(wrong, ["a.jsonlines.gz"]))
    [facts] = (job.folder / SPOOLS).glob("*.json")
    facts.write_text(json.dumps(json.loads(facts.read_text()) | {"start": len(earlier)}))
    (place.path / "a.jsonlines.gz").write_bytes(earlier + earlier[:20])
    job(spider=Texts, **options)
    assert urls_by_feed(place) == {"a.jsonlines.gz": urls}


@at("local")
@pytest.mark.skipif(not Path("/dev/full").exists(), reason="The system has no /dev/full")
def test_batches_on_a_full_disk_leave_their_pages_queued(web, job, place):
    urls = web.site().urls(20)
    options = feeds_for(place, ["a-%(batch_id)d.jsonlines"], batch_item_count=5)
    for number in range(1, 6):
        (place.path / f"a-{number}.jsonlines").symlink_to("/dev/full")
    assert job(urls, spider=Texts, check=False, **options).reason == "disk_full"
    shutil.rmtree(place.path)
    job(urls, spider=Texts, **options)
    assert urls_by_feed(place) == {"a.jsonlines": sorted(urls)}


@at("s3")
@pytest.mark.slow
def test_workers_do_not_replace_each_others_batches(web, crawl, postgres, place):
    cluster, urls = Cluster(crawl, postgres), plant_tree(web.sites(6), 30)
    options = feeds_for(place, ["a-%(batch_id)d.csv"], batch_item_count=4)
    for worker in cluster(urls[:1], count=2, spider=Texts, **options):
        assert worker.logged("Give each worker a JOBDIR", level="WARNING")
    assert urls_by_feed(place) == {"a.csv": sorted(urls)}
