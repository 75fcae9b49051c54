"""The dashboard's server. The page itself is tested in tests/plugins, with a browser."""

import json
import re
import signal
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import quote, urlsplit

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.control.command import HOSTILE, dashboard_of, make_job, pages, troubled
from tests.test_docs import DOCS


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    make_job(folder, pages("a.test", 3), troubled("dead.test", "purged", HOSTILE))
    with dashboard_of(folder) as dashboard:
        assert urlsplit(dashboard.url).hostname == "127.0.0.1"
        yield urlsplit(dashboard.url).port
        dashboard.process.send_signal(signal.SIGINT)
        assert dashboard.process.wait(30) == 0


def fetch(port, path, method="GET", **headers):
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return response.status, response.headers, response.read()


def test_answers(port):
    def answer(path):
        return json.loads(fetch(port, path)[2])

    overview = answer("/api/overview")
    assert overview["status"]["queued"] == 3
    assert [queue["reason"] for queue in overview["troubled"]] == [HOSTILE]
    assert len(answer("/api/host?q=a.test")["requests"]) == 3
    assert answer(f"/api/why?q={quote('https://a.test/1')}")["position"] == 2
    assert "nothing for b.test" in answer("/api/host?q=b.test")["error"]
    assert "neither a host name" in answer("/api/host?q=")["error"]
    assert "cannot be requested" in answer("/api/why")["error"]
    assert [queue["host"] for queue in answer("/api/hosts?q=EAD&state=trouble")["queues"]] == [
        "dead.test"
    ]
    assert answer("/api/hosts?page=2") == {"queues": [], "has_more": False}
    assert "400 pages" in answer("/api/hosts?page=0")["error"]
    assert "The states are" in answer("/api/hosts?sort=size")["error"]
    assert answer("/api/failed?q=%00%FF[")["entries"] == []


def test_metrics(port):
    status, headers, body = fetch(port, "/metrics")
    assert (status, headers.get_content_type()) == (200, "text/plain")
    series = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(body.decode())
        for sample in family.samples
    }
    assert series["visitstate_state", "stopped"] == series["visitstate_hosts", "purged"] == 1
    assert series["visitstate_requests", "queued"] == 3
    assert len(series) < 60
    documented = set(re.findall(r"visitstate_[a-z_]+", (DOCS / "monitoring.md").read_text()))
    assert documented == {name for name, *_ in series} | {"visitstate_time_left_seconds"}


@pytest.mark.parametrize("path", ["/", "/api/overview", "/metrics"])
def test_only_loopback_names_are_served(port, path):
    for name in f"127.0.0.1:{port}", "LocalHost:8000":
        status, headers, _ = fetch(port, path, Host=name)
        assert status == 200
        assert headers["Content-Security-Policy"].startswith("default-src 'none'")
    for name in f"rebound.test:{port}", "127.0.0.1.rebound.test", "localhost@a.test", "":
        assert fetch(port, path, Host=name)[0] == 403


def test_it_is_read_only_and_serves_no_other_file(port):
    assert fetch(port, "/api/overview", "POST")[0] == 501
    assert fetch(port, "/../server.py")[0] == 404


def test_a_port_that_is_taken(port, command):
    make_job(command.folder, [])
    assert "Choose one with --port" in command.error("dashboard", "--port", port)
