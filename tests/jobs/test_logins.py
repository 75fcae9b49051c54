"""The recipe for a login, on a site with a CSRF token and sessions that expire."""

import json
import secrets
from itertools import groupby
from urllib.parse import parse_qs

import pytest
from scrapy import Request

from scrapy_visitstate import Login
from tests.disk.job import QuickCommits
from tests.jobs.recipes import code_of, module_of
from tests.shared.cluster import Cluster
from tests.support.behaviours import redirect, respond, slow, status, when
from tests.support.runner import on_every_reactor
from tests.support.settings import short_waits
from tests.support.spiders import LinkSpider

PASSWORD, PAGES, SESSION_PAGES, AT_ONCE = "open-sesame", 200, 50, 4
FORM_LOGIN, OWN_LOGIN = 0, 1
HTML = {"Content-Type": "text/html"}


class Shop:
    """Each logged-out response begins a new session, as on most real sites."""

    def __init__(self, web, bounce):
        self.tokens, self.left, self.bounce = {}, {}, bounce
        self.site = web.site("shop.test", {"/login": self.login}, default=self.page)
        self.events = []

    def form(self, exchange, code=200):
        session, token = secrets.token_hex(4), secrets.token_hex(4)
        self.tokens[session] = token
        body = (
            f'<form method="post"><input type="hidden" name="token" value="{token}">'
            '<input name="user"><input type="password" name="password"></form>'
        )
        return respond(body, status=code, headers=HTML | {"Set-Cookie": f"s={session}; Path=/"})

    def login(self, exchange):
        visit = exchange.visit
        session, fields = visit.headers.get("cookie", "")[2:], parse_qs(visit.body.decode())
        if fields.get("token") != [self.tokens.get(session)] or fields["password"] != [PASSWORD]:
            return self.form(exchange)
        self.left[session] = SESSION_PAGES
        self.events.append("login")
        return redirect("/welcome")

    def page(self, exchange):
        session, path = exchange.visit.headers.get("cookie", "")[2:], exchange.visit.path
        if not self.left.get(session) or path == "/never":
            self.events.append("bounce")
            if self.bounce == "redirect":
                return redirect(f"/login?next={path}")
            return self.form(exchange, self.bounce)
        self.left[session] -= 1
        links = "".join(f'<a class="order" href="/{n}">x</a>' for n in range(PAGES - 1))
        body = '<p id="account-menu">' + links * (path == "/orders")
        return slow(0.02, respond(body, headers=HTML))

    @property
    def urls(self):
        return sorted([self.site.url("/orders"), *self.site.urls(PAGES - 1)])

    @property
    def longest_run_of_bounces(self):
        return max(len(list(run)) for name, run in groupby(self.events) if name == "bounce")


@pytest.fixture
def bounce():
    return "redirect"


@pytest.fixture
def recipe():
    return FORM_LOGIN


@pytest.fixture
def shop(web, bounce, recipe, tmp_path, monkeypatch):
    shop = Shop(web, bounce)
    code = code_of("logins.md", recipe).replace("https://shop.example", shop.site.origin)
    shop.options = {
        "spider": module_of(code, tmp_path, monkeypatch).Shop,
        "environment": {"SHOP_PASSWORD": PASSWORD},
        "CONCURRENT_REQUESTS_PER_DOMAIN": AT_ONCE,
        "VISITSTATE_FAILURES": short_waits(),
    }
    return shop


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bounce", "recipe"), [("redirect", FORM_LOGIN), (200, OWN_LOGIN), (403, FORM_LOGIN)]
)
def test_every_page_arrives_through_sessions_that_expire(shop, crawl):
    result = crawl(RETRY_ENABLED=False, VISITSTATE_MAX_PAGES_PER_HOST=PAGES, **shop.options)
    assert result.fetched == shop.urls
    assert shop.events.count("login") == result.stats["visitstate/logins"] == 5
    assert shop.longest_run_of_bounces <= AT_ONCE + 2  # Some may be on their way as it is seen.


def test_stops_and_kills_lose_no_page_and_store_no_password(shop, job, command):
    for visits, end in ((30, "stop"), (80, "kill"), (150, "kill")):
        running = job.start(EXTENSIONS={QuickCommits: 0}, **shop.options)
        running.wait_until(lambda least=visits: len(shop.site.visits) > least)
        getattr(running, end)()
        assert not any(PASSWORD.encode() in content for content in job.contents().values())
    job(**shop.options)
    assert sorted(set(job.delivered)) == shop.urls
    assert command.json("report")["outcomes"] == {"succeeded": PAGES}


@pytest.mark.slow
def test_another_worker_logs_in_when_one_dies(shop, crawl, postgres):
    cluster = Cluster(crawl, postgres)
    first = cluster.add(VISITSTATE_CLAIM_TIME=4, DOWNLOAD_DELAY=0.03, **shop.options)
    first.wait_until(lambda: len(first.items) > 10)
    cluster.add(VISITSTATE_CLAIM_TIME=4, **shop.options)
    first.kill()
    cluster.wait()
    assert sorted(set(cluster.fetched)) == shop.urls


def test_a_wrong_password_stops_the_site_until_the_next_run(shop, job, command):
    wrong = job(**shop.options | {"environment": {"SHOP_PASSWORD": "guess"}})
    assert (wrong.reason, wrong.fetched) == ("login_failed", [])
    assert wrong.logged("failed 4 times", "still logged out", level="ERROR")
    assert len(shop.site.visits) == 8
    assert command.queued() == [shop.site.url("/orders")]
    assert job(**shop.options).fetched == shop.urls


class Simple(LinkSpider):
    def visitstate_logins(self):
        yield Login("a.test", Request(self.login), lambda response: response.status == 401)


@on_every_reactor
def test_only_the_page_that_always_bounces_is_given_up(web, job, command):
    site = web.site(routes={"/3": status(401), "/in?pw=secret": when(lambda: other.visits)})
    other, arguments = web.site("b.test"), {"login": site.url("/in?pw=secret")}
    result = job([*site.urls(6), other.url()], spider=Simple, arguments=arguments)
    assert (result.failed, len(result.fetched)) == ({site.url("/3"): "LoggedOut"}, 6)
    assert other.visits[0].start < site.visits[0].end < site.visits[1].start
    assert "secret" not in command("log", "--limit", 0)
    assert json.loads(command("retry", "--json")) == {"retried": 1}


def test_a_login_that_no_page_accepts_costs_no_page(web, job, command):
    site = web.site(routes={"/in": status(200)}, default=status(401))
    options = {"spider": Simple, "arguments": {"login": site.url("/in")}}
    result = job(site.urls(3), VISITSTATE_FAILURES=short_waits(), **options)
    assert (result.reason, result.failed, command.queued()) == ("login_failed", {}, site.urls(3))
