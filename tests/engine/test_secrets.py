"""A crawl with every feature on has a secret in each place that can hold one, and shows none."""

import json
import sqlite3
from base64 import b64encode
from contextlib import closing
from string import ascii_lowercase
from urllib.parse import quote, urlencode, urlsplit
from urllib.request import urlopen

from scrapy import FormRequest

from scrapy_visitstate import Login, Task, TaskSpider
from scrapy_visitstate.frontier.crawl_log import LogEntry
from scrapy_visitstate.frontier.outcomes import Outcome
from scrapy_visitstate.stores.sqlite.files import DATABASE
from scrapy_visitstate.stores.sqlite.store import SQLiteStore
from tests.control.command import dashboard_of, make_job
from tests.support.behaviours import page, redirect, respond, robots, status
from tests.support.proxy import proxy_site, with_credentials
from tests.support.settings import short_waits
from tests.support.spiders import LinkSpider, seed

MARK = "hunter2"
#: Pages that are the same whatever their session, which must not get into their shape.
TOPICS = "apples", "boats", "clocks", "drums", "eagles", "forests"


def secret(place):
    """Each names its place, so that a leak says where it is from."""
    return f"{MARK}-{place}"


PROXY_USER = f"ann:{secret('proxy')}"
SITE_USER = f"ann:{secret('url-password')}"
DEFAULT_HEADERS = {
    "Authorization": f"Bearer {secret('authorization')}",
    "X-Api-Key": secret("default-header"),
}
#: What to look for. Basic authentication encodes its secrets.
TRACES = [MARK, *(b64encode(user.encode()).decode() for user in (PROXY_USER, SITE_USER))]


def leaks(texts):
    """By the name of each text, its lines that have a secret."""
    found = {
        name: [line for line in text.splitlines() if any(trace in line for trace in TRACES)]
        for name, text in texts.items()
    }
    return {name: lines for name, lines in found.items() if lines}


class Secretive(LinkSpider):
    def visitstate_logins(self):
        form = FormRequest(self.login, self.logged_in, formdata={"password": secret("login-form")})
        yield Login(self.login, form)

    def logged_in(self, response):
        return []

    def parse(self, response):
        if "/raises" in response.url:
            raise ValueError(f"No //form[@id = 'login'] in {response} for {response.headers}")
        yield from super().parse(response)


class SecretiveTasks(TaskSpider):
    name = "links"

    def tasks(self):
        yield Task(self.seeds[0], id=self.seeds[0], check_external=True)


def by_path(routes):
    """The query and the parameters of the path make no difference."""
    return lambda exchange: routes.get(urlsplit(exchange.visit.path).path.partition(";")[0], page())


def article(topic):
    text = " ".join(topic + letter for letter in ascii_lowercase)
    return respond(f"<p>{text}</p>", headers={"Content-Type": "text/html"})


class Planted:
    """The sites, and the crawl that is given the secrets."""

    def __init__(self, web):
        self.site = site = web.site("shop.test")
        self.banning = web.site("banning.test")
        self.waiting = web.site("waiting.test", default=status(503, retry_after=86400))
        self.dead = web.site("dead.test", up=False)
        #: Only the frontier's own requests go there.
        self.stranger = web.site("stranger.test")
        self.proxied = web.site("proxied.test")
        self.proxy = proxy_site(web, credentials=PROXY_USER)

        self.start = site.url(f"/?key={secret('start')}")
        self.missing = site.url(f"/missing?private_token={secret('missing')}")
        self.queued = self.waiting.url(f"/later?sessionid={secret('queued')}")
        sitemap = site.url(f"/map.txt?token={secret('sitemap')}")
        links = [
            self.missing,
            f"/cart;jsessionid={secret('path')}",
            f"/signed?X-Amz-Credential={secret('credential')}&X-Amz-Signature={secret('signed')}",
            f"/app#access_token={secret('fragment')}",
            "/go?to=" + quote(f"http://ann:{secret('inner')}@b.test/?sig={secret('nested')}", ""),
            *(f"/{name}?apiKey={secret(name)}" for name in ("moved", "raises", "down", "private")),
            *(f"/{topic}?PHPSESSID={secret(f'trap-{n}')}" for topic in TOPICS for n in range(2)),
        ]
        cookie = {"Set-Cookie": f"session={secret('set-cookie')}", "Content-Type": "text/html"}
        site.routes["/robots.txt"] = robots(
            "Disallow: /private",
            *(f"Sitemap: {url}" for url in (sitemap, self.stranger.url("/map.xml"))),
        )
        self.banning.routes["/robots.txt"] = redirect(self.stranger.url("/rules"))
        site.default = by_path(
            {
                "/": page(*links),
                "/login": redirect(self.stranger.url("/sign-on")),
                "/task": page(self.stranger.url("/checked")),
                "/raises": respond("<p>", headers=cookie),
                **{f"/{topic}": article(topic) for topic in TOPICS},
                "/map.txt": respond(site.url(f"/listed?jwt={secret('listed')}")),
                "/moved": redirect(f"/landing?code={secret('redirect')}"),
                "/missing": status(404),
                "/down": status(500),
            }
        )
        self.stranger.routes["/sign-on"] = redirect(site.url("/welcome"))
        site.routes["/welcome"] = respond(headers=cookie)
        self.banning.default = by_path({"/forbidden": status(403)})

    def run(self, job):
        own = {
            "headers": {"X-Auth-Token": secret("request-header")},
            "cookies": {"account": secret("request-cookie")},
        }
        proxy = with_credentials(self.proxy, PROXY_USER)
        seeds = [
            seed(self.start, **own),
            self.site.url("/account").replace("://", f"://{SITE_USER}@"),
            seed(self.banning.url(f"/good?key={secret('good-page')}"), priority=1, **own),
            *(self.banning.url(f"/forbidden?n={n}&key={secret('ban')}") for n in range(6)),
            seed(self.proxied.url(), meta={"proxy": proxy}),
            self.dead.url(f"/?password={secret('dead')}"),
            f"http://ann:{secret('malformed')}@a..test/",
            self.queued,
        ]
        return job(
            seeds,
            spider=Secretive,
            arguments={"login": self.site.url(f"/login?api_key={secret('login-url')}")},
            check=False,
            DEFAULT_REQUEST_HEADERS=DEFAULT_HEADERS,
            AWS_SECRET_ACCESS_KEY=secret("setting"),
            LOG_LEVEL="DEBUG",
            ROBOTSTXT_OBEY=True,
            VISITSTATE_SITEMAPS=True,
            VISITSTATE_REVISIT_PATTERNS={"/cart": True},
            VISITSTATE_FAILURES=short_waits(0.01),
        )


def own_log(result):
    """The records of the package's loggers, with their tracebacks."""
    lines, is_ours = [], False
    for line in result.log.splitlines():
        if line[:4].isdigit() and " [" in line:
            is_ours = line.partition(" [")[2].startswith("scrapy_visitstate")
        if is_ours:
            lines.append(line)
    return "\n".join(lines)


def command_outputs(command, planted, tmp_path):
    (seeds := tmp_path / "seeds.txt").write_text(f"{planted.queued}\nftp://{SITE_USER}@/\n")
    host = planted.waiting.name
    questions = [
        *([name] for name in ("status", "hosts", "tasks", "traps")),
        ["patterns", "--limit", 0],
        *([name, "--limit", 0] for name in ("log", "report")),
        *(["queue", site.name] for site in (planted.site, planted.waiting, planted.banning)),
        *(["why", url] for url in (planted.start, planted.missing, planted.queued)),
        ["log", "--format", "csv"],
        ["export", "hosts"],
        ["queue", planted.start],
        *([name, "--dry-run"] for name in ("retry", "revisit")),
        ["delete", "*", "--dry-run"],
        ["forget", planted.missing, "--dry-run"],
        ["add", seeds, "--dry-run"],
        ["prioritize", planted.queued, 5],
        ["limit", host, "--delay", 1],
        ["snooze", host, "1h"],
        *([name, host] for name in ("freeze", "unfreeze", "purge", "revive")),
        ["forget", planted.missing],
        ["copy", "--to", f"postgresql://ann:{secret('database')}@/a@b"],
    ]
    outputs = {}
    for words in questions:
        for form in [], ["--json"]:
            result = command.run(*words, *form, JOBDIR=str(command.folder))
            outputs[" ".join(map(str, words + form))] = result.out + result.err
    command("report", "--html", tmp_path / "report.html")
    return outputs | {"report.html": (tmp_path / "report.html").read_text()}


def ask(dashboard, path, **question):
    address = urlsplit(dashboard.url)
    query = "&".join(filter(None, [address.query, urlencode(question)]))
    with urlopen(address._replace(path=path, query=query).geturl()) as response:
        return response.read().decode()


def dashboard_outputs(folder, planted):
    questions = [
        *((path, "") for path in ("/metrics", "/api/overview", "/api/hosts", "/api/failed")),
        *(("/api/host", site.name) for site in (planted.site, planted.waiting, planted.banning)),
        *(("/api/why", url) for url in (planted.start, planted.missing, planted.queued)),
    ]
    with dashboard_of(folder) as dashboard:
        return {f"{path} {q}": ask(dashboard, path, q=q) for path, q in questions}


def test_no_secret_is_shown(web, job, command, tmp_path):
    planted = Planted(web)
    result = planted.run(job)
    task = planted.site.url(f"/task?key={secret('task')}")
    tasks = job([task], spider=SecretiveTasks, DEFAULT_REQUEST_HEADERS=DEFAULT_HEADERS)

    # The features have been at work, and with the real secrets.
    for name in "logins", "ban_checks", "sitemaps/urls", "revisits/added":
        assert result.stats[f"visitstate/{name}"]
    assert "PHPSESSID={any}" in command("patterns", "--limit", 0)
    assert planted.proxied.url() in result.fetched
    assert all("***" not in visit.path for visit in web.visits)
    assert planted.queued in command.queued()
    assert planted.queued in command("export")
    assert planted.queued in command("export", "--json")
    assert "No //form[@id = 'login'] in <200 " in command("log", "--outcome", "callback_error")
    assert "key=***" in command("tasks")

    asked = {visit.path for visit in planted.stranger.visits}
    assert asked >= {"/rules", "/map.xml", "/sign-on", "/checked"}

    outputs = {
        "another origin": "\n".join(map(repr, planted.stranger.visits)),
        "log": own_log(result) + own_log(tasks),
        "stats": json.dumps([result.stats, tasks.stats], indent=0),
        **dashboard_outputs(job.folder, planted),
        **command_outputs(command, planted, tmp_path),
    }
    assert "=***" in outputs["log"]
    assert leaks(outputs) == {}


def test_a_masked_url_finds_its_request(web, job, command):
    site = web.site(default=status(404))
    paths = "/a?key=1", "/a?key=2", "/a?key=1&page=2", "/b?key=1"
    site.routes |= {"/?key=1": page(*paths), paths[1]: status(500)}
    job([site.url("/?key=1")], RETRY_TIMES=0, VISITSTATE_FAILURES=short_waits(0.01))

    with dashboard_of(job.folder) as dashboard:
        entries = json.loads(ask(dashboard, "/api/failed"))["entries"]
        assert len(entries) == len(paths)
        for entry in entries:
            found = json.loads(ask(dashboard, "/api/why", q=entry["url"], entry=entry["id"]))
            assert found["status"] == {404: "fetched", 500: "given_up"}[entry["status"]]
            assert found["found_via"] == [site.url("/?key=***")]
    assert command.json("why", site.url("/?key=***"))["status"] == "fetched"
    assert command.json("why", site.url("/c?key=***"))["status"] == "never_seen"
    assert "several requests" in command.error("forget", site.url("/a?key=***"))
    for url in site.url("/b?key=***"), site.url("/b?key=1"):
        assert command.json("log", "--match", url)["status"] == 404

    def retry(path):
        return command.json("retry", "--outcome", "failed", "--match", site.url(path))["retried"]

    assert [retry("/a?key=2"), retry("/a?key=***"), retry("/a?*")] == [1, 1, 1]
    assert command.json("why", site.url("/a?key=***&page=2"))["status"] == "queued"
    assert command.json("prioritize", site.url("/a?key=***&page=2"), 5)["raised"]
    assert command.json("delete", site.url("/a?key=***"))["deleted"] == 2
    assert command.queued() == [site.url("/a?key=1&page=2")]


def test_entries_that_an_earlier_release_has_stored(command):
    make_job(command.folder, [])
    store = SQLiteStore(command.folder)
    url = f"https://a.test/?key={secret('old')}&token=***"
    store.write_log([LogEntry(url, "a.test", Outcome.HTTP_ERROR, 1.0, status=404)])
    store.close(store.clock())
    assert (
        leaks({name: command(name) + command(name, "--json") for name in ("log", "report")}) == {}
    )
    with closing(sqlite3.connect(command.folder / DATABASE)) as db:
        # Format 2 masked less, and had no sums of the log.
        db.executescript("""
            DROP TRIGGER log_superseded; DROP INDEX log_losses; DROP TABLE log_spans;
            DROP TABLE log_totals; DROP TABLE log_fetches; PRAGMA user_version = 2
        """)
    for asked in url.replace("***", "1"), "https://a.test/?key=***&token=***":
        assert len(command.json("why", asked)["attempts"]) == 1
