"""A job of each format version resumes, whole."""

import gzip

import pytest

from scrapy_visitstate.stores.sqlite.files import DATABASE
from tests.recorded import record
from tests.recorded.job import SETTINGS, RecordedSpider


@pytest.mark.parametrize("version", range(1, record.SQLITE_VERSION + 1))
def test_recorded_job_resumes(crawl, tmp_path, version):
    recorded = record.sqlite_file(version).read_bytes()
    (tmp_path / "job").mkdir()
    (tmp_path / "job" / DATABASE).write_bytes(gzip.decompress(recorded))
    check(crawl(spider=RecordedSpider, JOBDIR=str(tmp_path / "job"), **SETTINGS))


@pytest.mark.parametrize("version", range(1, record.POSTGRES_VERSION + 1))
def test_recorded_shared_crawl_resumes(crawl, postgres, version):
    postgres.run(gzip.decompress(record.postgres_file(version).read_bytes()))
    check(crawl(spider=RecordedSpider, **SETTINGS, **record.postgres_settings(postgres, version)))


def check(result):
    statuses = [item["status"] for item in result.items if "why" in item]
    assert statuses == ["queued", "set_aside", "purged"]
    pages = {item.pop("url"): item for item in result.items if "url" in item}
    plain = {"class": "Request", "body": "", "day": None, "cookie": "session=1"}
    assert pages == {
        "http://a.test/plain": plain,
        "http://a.test/aside": plain,
        "http://a.test/later": plain,
        "http://a.test/pickled": plain | {"day": "2026-01-02"},
        "http://a.test/form": plain | {"class": "FormRequest", "body": "q=%C3%A9"},
        "http://purged.test/": plain | {"cookie": ""},
    }
    task = {"task": "task", "pages": ["http://task.test/second", "http://task.test/start"]}
    assert task in result.items
    assert result.stats["visitstate/revisits/unchanged"] == 1
    assert result.stats["robotstxt/forbidden"] == 1
    assert result.stats["robotstxt/request_count"] == 1  # Only the purged site's is not stored.
    assert result.reason == "finished"
