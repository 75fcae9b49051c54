"""The dashboard's server. The page itself is tested in tests/plugins, with a browser."""

import json
import os
import re
import signal
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from unittest.mock import patch
from urllib.parse import quote, urlsplit

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.control.command import HOSTILE, dashboard_of, make_job, pages, troubled
from tests.test_docs import DOCS, rows

VARIABLE, LASTING = "SCRAPY_VISITSTATE_METRICS_TOKEN", "bGFzdHMgYSB3aGlsZQ+/=="
VIEWS = "overview", "hosts", "host", "failed", "why", "find"
ROUTES = ["/", "/metrics", *(f"/api/{name}" for name in VIEWS)]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    make_job(folder, pages("a.test", 3), troubled("dead.test", "purged", HOSTILE))
    with ExitStack() as stack:
        with patch.dict(os.environ, {VARIABLE: LASTING}):
            dashboard = stack.enter_context(dashboard_of(folder))
        dashboard.port = urlsplit(dashboard.url).port
        assert dashboard.url == f"http://127.0.0.1:{dashboard.port}/?token={dashboard.token}"
        yield dashboard
        dashboard.process.send_signal(signal.SIGINT)
        assert dashboard.process.wait(30) == 0


def fetch(server, path, method="GET", **headers):
    return fetch_as_stranger(
        server, path, method, Authorization=f"Bearer {server.token}", **headers
    )


def fetch_as_stranger(server, path, method="GET", body=None, **headers):
    with closing(HTTPConnection("127.0.0.1", server.port, timeout=30)) as connection:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        return response.status, response.headers, response.read()


def test_answers(server):
    def answer(path):
        return json.loads(fetch(server, path)[2])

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


def test_metrics(server):
    status, headers, body = fetch(server, "/metrics")
    assert (status, headers.get_content_type()) == (200, "text/plain")
    series = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(body.decode())
        for sample in family.samples
    }
    assert series["visitstate_state", "stopped"] == series["visitstate_hosts", "purged"] == 1
    assert series["visitstate_requests", "queued"] == 3
    assert len(series) < 60
    failed = {key[2] for key in series if key[0] == "visitstate_outcomes_total" and "true" in key}
    assert {"given_up", "http_error", "purged"} <= failed
    assert failed.isdisjoint({"forbidden", "over_budget", "blocked", "excluded", "trap"})
    documented = set(rows("reference/crawl.md", "Metrics"))
    assert set(re.findall(r"visitstate_[a-z_]+", (DOCS / "steering.md").read_text())) < documented
    assert documented == {name for name, *_ in series} | {"visitstate_time_left_seconds"}


@pytest.mark.parametrize("path", ["/", "/api/overview", "/metrics"])
def test_only_loopback_names_are_served(server, path):
    for name in f"127.0.0.1:{server.port}", "LocalHost:8000":
        status, headers, _ = fetch(server, path, Host=name)
        assert status == 200
        assert headers["Content-Security-Policy"].startswith("default-src 'none'")
    for name in f"rebound.test:{server.port}", "127.0.0.1.rebound.test", "localhost@a.test", "":
        assert fetch(server, path, Host=name)[0] == 403


@pytest.mark.parametrize("path", ROUTES)
def test_what_tells_of_the_job_needs_the_token(server, path):
    wrong = "", server.token[:-1], f"{server.token}0", "é"
    refusals = [
        fetch_as_stranger(server, path),
        fetch_as_stranger(server, path, Authorization=f"Basic {server.token}"),
        *(fetch_as_stranger(server, f"{path}?token={quote(each)}") for each in wrong),
        *(fetch_as_stranger(server, path, Authorization=f"Bearer {each}") for each in wrong),
    ]
    for status, headers, body in refusals:
        assert (status, headers["WWW-Authenticate"]) == (401, "Bearer")
        assert b"The token is missing or out of date" in body
    status, headers, _ = fetch_as_stranger(server, f"{path}?q=https://a.test&token={server.token}")
    assert (status, headers["Referrer-Policy"], headers["Set-Cookie"]) == (200, "no-referrer", None)


@pytest.mark.parametrize("name", ["localhost", "rebound.test"])
@pytest.mark.parametrize("path", ["/", "/page.js", "/api/overview", "/nothing"])
def test_no_answer_gives_the_token_away(server, path, name):
    _, headers, body = fetch_as_stranger(server, path, Host=name)
    assert server.token not in f"{headers}{body}"


def test_the_lasting_token_opens_only_the_metrics(server):
    statuses = {
        path: fetch_as_stranger(server, path, Authorization=f"Bearer {LASTING}")[0]
        for path in ROUTES
    }
    assert statuses == dict.fromkeys(ROUTES, 401) | {"/metrics": 200}
    assert VARIABLE in (DOCS / "steering.md").read_text()


def test_each_start_has_a_new_token_and_by_default_no_other(server, tmp_path):
    make_job(tmp_path, [])
    with dashboard_of(tmp_path) as other:
        other.port = urlsplit(other.url).port
        for token in "", "None", LASTING, server.token:
            assert fetch_as_stranger(other, "/metrics", Authorization=f"Bearer {token}")[0] == 401


@pytest.mark.parametrize("token", ["", "short", "long enough, but with spaces"])
def test_a_lasting_token_that_is_no_good(command, monkeypatch, token):
    make_job(command.folder, [])
    monkeypatch.setenv(VARIABLE, token)
    assert f"{VARIABLE} must be 16 or more" in command.error("dashboard", "--port", "0")


def test_it_serves_no_other_file(server):
    assert fetch(server, "/api/overview", "POST")[0] == 404
    assert fetch(server, "/../server.py")[0] == 404


def is_paused(server):
    return json.loads(fetch(server, "/api/overview")[2])["status"]["is_paused"]


def test_only_the_page_itself_or_a_script_with_the_token_gives_orders(server):
    path, order = "/api/order", {"method": "POST", "body": "order=pause"}
    with_token = f"{path}?token={server.token}"  # As another site's form could send it.
    assert fetch_as_stranger(server, with_token, **order)[0] == 401
    assert fetch_as_stranger(server, path, **order, Authorization=f"Bearer {LASTING}")[0] == 401
    for origin in "http://a.test", "null", "http://127.0.0.1:1":
        assert fetch(server, path, **order, Origin=origin)[0] == 403
    assert fetch(server, path, **order, Host="a.test", Origin="http://a.test")[0] == 403
    assert fetch(server, f"{path}?order=pause")[0] == 404
    code, headers, _ = fetch(server, path, "OPTIONS", Origin="http://a.test")
    assert (code, headers["Access-Control-Allow-Origin"]) == (501, None)
    assert not is_paused(server)

    assert fetch(server, path, **order, Origin=f"http://127.0.0.1:{server.port}")[0] == 200
    assert is_paused(server)
    answer = json.loads(fetch(server, path, "POST", body="order=resume")[2])
    assert answer["command"].startswith("scrapy visitstate resume --jobdir ")
    assert not is_paused(server)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("order=reset", "The orders are"),
        ("order=freeze", "Give a host"),
        ("order=freeze&host=a.test&jobdir=x", "takes no 'jobdir'"),
        ("order=freeze&host=--jobdir%3Dx/y", "neither a host name"),
        ("order=limit&host=a.test&delay=soon", "is not a time"),
        ("order=limit&host=a.test", "Give any of"),
        ("order=retry&status=4", "is not a status"),
        ("order=exclude&pattern=--undo", "must match the whole URL"),
    ],
)
def test_a_bad_order_is_refused_with_its_cause(server, body, words):
    code, _, answer = fetch(server, "/api/order", "POST", body=body)
    assert code == 400
    assert words in json.loads(answer)["error"]


def test_a_port_that_is_taken(server, command):
    make_job(command.folder, [])
    assert "Choose one with --port" in command.error("dashboard", "--port", server.port)
