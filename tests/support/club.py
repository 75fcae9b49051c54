"""A site with a login form and logout links, in many variants, and a spider for several of them."""

import secrets
from urllib.parse import parse_qsl, urlsplit

from scrapy import FormRequest, Request
from scrapy.http import HtmlResponse

from scrapy_visitstate import FormLogin, Login
from tests.support.behaviours import redirect, respond, robots, status
from tests.support.spiders import LinkSpider

PASSWORD = "open-sesame"
FIELDS = {"user": "ann", "pin": PASSWORD}
MARK = '<b id="me">Ann</b>'
FORM = """
<form action="/search"><input name="q"></form>
<form method="post"><input type="hidden" name="csrf" value="{}">
<input name="user"><input type="password" name="pin"><button name="go" value="in">Go</button></form>
"""


def html(body, code=200, **headers):
    return respond(body, status=code, headers={"Content-Type": "text/html", **headers})


class Club:
    """Its pages make a tree, and each has the ``logout`` link, with its {page} and {token}.

    ``guests`` is what a page gives without a session, and ``goodbye`` what the logout gives: each
    is "form", "home" or "next" for a redirect, "moved" for a permanent one to the home page, "page"
    for a plain page, "refresh" for one that leads to the form, or a status.
    """

    def __init__(
        self,
        web,
        name,
        *,
        size=30,
        logout=None,
        goodbye="form",
        guests="form",
        landing="/account",
        lifetime=None,
        expires_at=(),
        extra=None,
        tls=False,
        cookie="Path=/",
        **login,
    ):
        self.size, self.logout, self.goodbye, self.guests = size, logout, goodbye, guests
        self.landing, self.lifetime, self.login = landing, lifetime, login
        self.cookie = cookie
        #: A visit to one of these paths happens to find the sessions expired, once for each entry.
        self.expires_at = list(expires_at)
        #: Further pages for members, to which the first page links.
        self.extra = extra or {}
        #: How many pages each session has had.
        self.sessions = {}
        self.logins = self.logouts = 0
        routes = {"/robots.txt": robots("Disallow: /login", "Disallow: /account")}
        self.site = web.site(name, routes, default=self.answer, tls=tls)

    @property
    def urls(self):
        return [self.site.url(f"/p/{number}") for number in range(self.size)]

    def answer(self, exchange):
        visit = exchange.visit
        session, path = visit.headers.get("cookie", "")[2:], visit.path
        if path in self.expires_at:
            self.expires_at.remove(path)
            self.sessions.clear()
        if self.lifetime and self.sessions.get(session, 0) >= self.lifetime:
            del self.sessions[session]
        if urlsplit(path).path == "/login":
            return self.log_in(visit, session)
        if path == "/":
            return html(MARK * (session in self.sessions))
        if session not in self.sessions:
            return self.turn_away(self.guests, path)
        self.sessions[session] += 1
        for number in range(self.size):
            if self.logout and path == self.logout.format(page=number, token=session):
                del self.sessions[session]
                self.logouts += 1
                return self.turn_away(self.goodbye, f"/p/{number}")
        return self.extra.get(path) or self.page(path, session)

    def page(self, path, session):
        if path == "/nowhere":
            return status(404)
        number = int(path[3:]) if path[3:].isdigit() else self.size
        links = [f"/p/{n}" for n in range(3 * number + 1, min(3 * number + 4, self.size))]
        links += self.extra if number == 0 else ()
        if self.logout:
            links.append(self.logout.format(page=number % self.size, token=session))
        return html(MARK + "".join(f'<a href="{link}">x</a>' for link in links))

    def turn_away(self, how, path):
        targets = {"form": f"/login?next={urlsplit(path).path}", "home": "/", "next": path}
        if how in targets:
            return redirect(targets[how])
        if how == "refresh":
            return html('<meta http-equiv="refresh" content="0; url=/login">')
        if how == "moved":
            return html("", 301, Location="/")
        return html("<p>Hello, guest") if how == "page" else status(how)

    def log_in(self, visit, session):
        if session in self.sessions:
            return redirect(self.landing or "/")
        if visit.method == "GET":
            session = f"{secrets.token_hex(5)}0"
            return html(FORM.format(session), **{"Set-Cookie": f"s={session}; {self.cookie}"})
        fields = dict(parse_qsl(visit.body.decode()))
        came_from = visit.headers.get("origin"), visit.headers.get("referer")
        if fields["csrf"] != session or came_from != (self.site.origin, self.site.url("/login")):
            return status(403)
        if fields != FIELDS | {"csrf": session, "go": "in"}:
            return html(FORM.format(session))
        self.sessions[session] = 0
        self.logins += 1
        return redirect(self.landing) if self.landing else html(MARK)


class Member(LinkSpider):
    """``logins`` has the options for each origin."""

    def visitstate_logins(self):
        for origin, options in self.logins.items():
            url = f"{origin}/login"
            if options.get("by_hand"):
                yield Login(origin, Request(url, self.send_form), self.has_password_field)
            else:
                yield FormLogin(url, options.get("fields", FIELDS), options.get("mark", "#me"))

    def send_form(self, response):
        hidden = {"csrf": response.css("[name=csrf]::attr(value)").get(), "go": "in"}
        yield FormRequest(response.url, formdata=FIELDS | hidden)

    def has_password_field(self, response):
        return bool(response.css("input[type=password]"))

    def parse(self, response):
        is_guest = isinstance(response, HtmlResponse) and "guest" in response.text
        yield {"url": response.url, "is_guest": is_guest}
        yield from self.follow(response)


def options_for(*clubs):
    logins = {club.site.origin: club.login for club in clubs}
    return {
        "seeds": [club.urls[0] for club in clubs],
        "spider": Member,
        "arguments": {"logins": logins},
        "ROBOTSTXT_OBEY": True,
        "CONCURRENT_REQUESTS_PER_DOMAIN": 4,
    }
