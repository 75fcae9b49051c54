"""What a task tells of fragments and of the causes of failures, and the URLs added to it."""

import pytest

from scrapy_visitstate import Task, TaskSpider
from tests.shared.cluster import Cluster
from tests.support.behaviours import endless, page, respond, status
from tests.support.runner import slow_after
from tests.support.traffic import paths
from tests.tasks.support import QUICK, html


class Checking(TaskSpider):
    name = "checking"
    options = {}
    added = ()

    def tasks(self):
        yield Task(self.seeds[0], keep_links=True, check_fragments=True, **self.options)

    def parse_page(self, response, task):
        for url in self.added:
            task.add_url(url)

    def task_finished(self, report):
        yield {
            "fragments": {link.href: link.fragment for link in report.links},
            "results": {url: [each.depth, each.cause] for url, each in report.results.items()},
            "is_sum_right": report.checked == report.filtered + report.queued + report.met_before,
        }


@pytest.mark.parametrize("is_shared", slow_after(False, True))
def test_fragments_causes_and_added_urls(web, job, crawl, request, is_shared):
    stream = web.site("stream.test", default=endless())
    fragments = {"/a#x": "found", "/a#y": "missing", "/long#y": "unknown", "/429#x": None}
    fragments |= {"/a": None, "/text#x": None, stream.url("/#x"): None}
    site = web.site(routes={"/": page(*fragments), "/a": html("<p id=x>"), "/429": status(429)})
    site.routes |= {"/long": html(" " * 2000 + "<p id=y>"), "/orphan": page("/a", "/child")}
    site.routes["/text"] = respond("text", headers={"Content-Type": "text/plain"})
    arguments = {
        "options": {"max_page_size": 1000, "check_external": True},
        "added": [site.url("/orphan"), site.url()],
    }
    options = {"spider": Checking, "arguments": arguments, **QUICK}
    if is_shared:
        [result] = Cluster(crawl, request.getfixturevalue("postgres"))([site.url()], **options)
    else:
        result = job([site.url()], **options)
    [report] = result.items
    assert report["fragments"] == fragments | {"/child": None}
    found = [report["results"][site.url(path)] for path in ("/orphan", "/child", "/429")]
    assert found == [[0, None], [1, None], [1, "throttled"]]
    assert (paths(site.visits).count("/orphan"), report["is_sum_right"]) == (1, True)


@pytest.mark.slow
def test_a_copy_without_its_source_keeps_its_anchors(web, crawl, tmp_path):
    site = web.site(routes={"/": html('<a id=x href="#x"></a><a href="#y"></a>')})
    arguments = {"options": {"use_cache": True, "keep_source": False}}
    for _ in range(2):
        [report] = crawl(
            [site.url()],
            spider=Checking,
            arguments=arguments,
            HTTPCACHE_DIR=str(tmp_path / "cache"),
        ).items
        assert report["fragments"] == {"#x": "found", "#y": "missing"}
    assert len(site.visits) == 1


def test_fragments_need_the_links():
    with pytest.raises(ValueError, match="keep_links"):
        Task("a.test", check_fragments=True)
