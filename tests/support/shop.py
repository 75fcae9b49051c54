"""A site behind a login, and a spider that logs in from ``start()``, as Scrapy users do."""

import secrets
from urllib.parse import parse_qs

from scrapy import FormRequest, Request

from tests.support.behaviours import redirect, respond, slow, status
from tests.support.recorder import record_failure
from tests.support.spiders import LinkSpider

#: A GET that sets a cookie, a POST, a form with a token or with none, and a token for a header.
LOGINS = "form", "post", "get", "plain form", "token"
HTML = {"Content-Type": "text/html"}


class Shop:
    """Its pages make a tree. They are served to anyone, and say whether that one is logged in."""

    def __init__(self, web, size, name="shop.test", pause=0.0):
        self.size, self.pause = size, pause
        self.tokens, self.sessions, self.logins = {}, set(), 0
        routes = {"/login": self.login, "/enter": self.enter, "/api/token": self.token}
        self.site = web.site(name, routes, default=self.page)

    @property
    def urls(self):
        return sorted(self.site.urls(self.size))

    def end_sessions(self):
        self.sessions.clear()
        self.tokens.clear()

    def new_session(self):
        self.sessions.add(session := secrets.token_hex(4))
        self.logins += 1
        return session

    def enter(self, exchange):
        cookie = f"s={self.new_session()}; Path=/"
        return respond(status=302, headers={"Set-Cookie": cookie, "Location": "/0"})

    def token(self, exchange):
        return respond(self.new_session(), headers=HTML)

    def login(self, exchange):
        visit = exchange.visit
        session, fields = _session_of(visit), parse_qs(visit.body.decode())
        if visit.method == "GET" and session in self.sessions:
            return redirect("/0")
        if visit.method == "GET":
            session = secrets.token_hex(4)
            self.tokens[session] = token = secrets.token_hex(4)
            form = f'<form method="post"><input name="token" value="{token}"></form>'
            return respond(form, headers=HTML | {"Set-Cookie": f"s={session}; Path=/"})
        if "token" not in fields:
            return self.enter
        if fields["token"] != [self.tokens.get(session)] or "referer" not in visit.headers:
            return status(403)
        self.sessions.add(session)  # As PHP does, it keeps the cookie that came with the form.
        self.logins += 1
        return redirect("/0")

    def page(self, exchange):
        number = int(exchange.visit.path[1:])
        if number >= self.size:
            return status(404)
        children = range(3 * number + 1, min(3 * number + 4, self.size + 1))
        who = "member" if _session_of(exchange.visit) in self.sessions else "guest"
        links = "".join(f'<a href="/{child}">x</a>' for child in children)
        return slow(self.pause, respond(f"<h1>{who}</h1>{links}", headers=HTML))


def _session_of(visit):
    return visit.headers.get("x-token") or visit.headers.get("cookie", "")[2:]


class TokenHeader:
    def __init__(self, crawler):
        self.crawler = crawler

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler)

    def process_request(self, request):
        if self.crawler.spider.token:
            request.headers["X-Token"] = self.crawler.spider.token


class Customer(LinkSpider):
    """Its arguments are ``origin``, and ``login``, which is one of ``LOGINS`` or None."""

    custom_settings = {"DOWNLOADER_MIDDLEWARES": {TokenHeader: 50}}
    token = None
    reports_failures = False

    async def start(self):
        url, password = f"{self.origin}/login", {"password": "sesame"}
        if self.login == "post":
            yield FormRequest(url, formdata=password, dont_filter=True)
        elif self.login == "token":
            url = f"{self.origin}/api/token"
            yield FormRequest(url, self.keep_token, formdata=password, dont_filter=True)
        elif self.login in ("get", None):
            yield Request(f"{self.origin}/{'enter' if self.login else 0}", dont_filter=True)
        else:
            yield Request(url, self.send_form, dont_filter=True)

    def send_form(self, response):
        token = {"token": response.css("input").attrib["value"]}
        fields = {"password": "sesame"} | (token if self.login == "form" else {})
        yield FormRequest(response.url, formdata=fields)

    def keep_token(self, response):
        self.token = response.text
        yield self.request(f"{self.origin}/0")

    def parse(self, response):
        yield {"url": response.url, "as": response.css("h1::text").get()}
        yield from self.follow(response)

    def failed(self, failure):
        record_failure(failure)
        if self.reports_failures:
            yield {"url": failure.request.url, "as": "failed"}
