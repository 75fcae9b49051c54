"""``scrapy visitstate`` and the dashboard, on a shared crawl."""

import json
from urllib.error import HTTPError
from urllib.parse import urljoin
from urllib.request import ProxyHandler, build_opener

import pytest

from tests.control.command import dashboard_of
from tests.shared.cluster import page_urls, pause, start_together
from tests.support.postgres_server import PASSWORD
from tests.support.web import urls_of
from tests.tasks.support import Reporting, task

WAITING = {"DOWNLOAD_DELAY": 500}


def test_status_lists_the_workers(web, cluster, command, tmp_path):
    sites = web.sites(4)
    first, second = start_together(cluster, tmp_path, urls_of(sites, 5), 2, **WAITING)

    def workers():
        return command.json("status")["workers"]

    first.wait_until(lambda: sum(worker["fetched"] for worker in workers()) == 4)
    names = [worker["name"] for worker in workers()]
    assert [sum(bool(each.logged(f"Worker {n} ")) for n in names) for each in (first, second)] == [
        1,
        1,
    ]
    assert all(name in command("status") for name in names)
    assert [row["queued"] for row in command.json("hosts")] == [4] * 4
    first.kill()
    second.wait_until(lambda: "silent" in [worker["state"] for worker in workers()])
    second.stop()
    assert len(workers()) == 1


@pytest.mark.slow
def test_orders_to_running_workers(web, cluster, command, tmp_path):
    site, other, late = web.sites(3)
    seeds = [*site.urls(400), *other.urls(400)]
    first, second = start_together(cluster, tmp_path, seeds, 2, DOWNLOAD_DELAY=0.2)
    first.wait_until(lambda: site.visits and other.visits)
    assert command.json("freeze", site.name)["queues"][0]["state"] == "frozen"
    pause(first, 0.5)
    before, until = len(site.visits), len(other.visits) + 5
    first.wait_until(lambda: len(other.visits) >= until)
    assert len(site.visits) == before
    assert command.json("why", seeds[399])["status"] == "queued"
    command("unfreeze", site.name)
    first.wait_until(lambda: len(site.visits) > before)
    (tmp_path / "seeds").write_text(late.url())
    command("add", tmp_path / "seeds")
    command("purge", site.name)
    assert command.json("delete", f"{other.origin}/*")["deleted"] > 100
    cluster.wait()
    assert len(late.visits) == 1
    assert len(cluster.failed) + len(site.visits) >= 400
    assert set(cluster.failed.values()) == {"HostPurged"}
    assert len(first.logged("Order from") + second.logged("Order from")) == 4


def test_orders_to_a_crawl_with_no_workers(web, cluster, command, tmp_path):
    kept, frozen, deleted, late = web.sites(4)
    worker = cluster.add(urls_of([kept, frozen, deleted], 3), **WAITING)
    worker.wait_until(lambda: len(worker.items) == 3)
    worker.stop()
    assert command.json("status")["state"] == "stopped"
    command("freeze", frozen.name)
    assert command.json("delete", f"{deleted.origin}/*") == {"deleted": 2}
    assert command.queued() == sorted(kept.urls(3)[1:] + frozen.urls(3)[1:])
    (tmp_path / "seeds").write_text(late.url())
    command("add", tmp_path / "seeds")
    cluster(VISITSTATE_HOSTS={"*": {"delay": 0}})
    assert page_urls(web.visits[3:]) == sorted([*kept.urls(3)[1:], late.url()])


def test_urls_may_be_added_before_the_first_worker(web, cluster, command, tmp_path):
    site = web.site()
    assert "There is no crawl" in command.run("status").err
    (tmp_path / "seeds").write_text("\n".join(site.urls(3)))
    assert f"{cluster.location} is new" in " ".join(command("add", tmp_path / "seeds").split())
    cluster(count=2)
    assert page_urls(site.visits) == site.urls(3)


@pytest.mark.slow
def test_the_crawl_needs_a_name_only_among_others(web, fragile_cluster, command):
    url = fragile_cluster.server.url
    unnamed = {"VISITSTATE_STORE": url, "VISITSTATE_CRAWL": None}
    fragile_cluster([task("t", web.site().url())], spider=Reporting, VISITSTATE_CRAWL="one")
    [found] = json.loads(command.run("tasks", "--json", **unnamed).out)["tasks"]
    assert found["state"] == "finished"
    fragile_cluster(VISITSTATE_CRAWL="two")
    result = command.run("status", **unnamed)
    assert result.code == 2
    assert "has the crawls one, two" in result.err
    assert "one at" in command.run("status", "--crawl", "one", **unnamed).out


@pytest.mark.slow
def test_the_dashboard_shows_the_workers_and_outlasts_an_outage(web, fragile_cluster):
    cluster, site = fragile_cluster, web.site()
    worker = cluster.add(site.urls(3), **WAITING)
    worker.wait_until(lambda: worker.items)
    place = [f"--set={name}={value}" for name, value in cluster.settings.items()]
    with dashboard_of(None, *place) as dashboard:

        def get(path):
            opener = build_opener(ProxyHandler({}))
            opener.addheaders = [("Authorization", f"Bearer {dashboard.token}")]
            try:
                text = opener.open(urljoin(dashboard.url, path)).read().decode()
            except HTTPError as error:
                text = error.read().decode()
            assert PASSWORD not in text
            return json.loads(text)

        assert len(get("api/overview")["status"]["workers"]) == 1
        cluster.server.crash()
        assert "error" in get(f"api/why?q={site.url('/2')}")
        cluster.server.start()
        assert get(f"api/why?q={site.url('/2')}")["status"] == "queued"
