"""One small web with something for every feature, and the spiders that crawl it."""

import secrets
from hashlib import sha256

from scrapy import FormRequest, Request
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import Rule

from scrapy_visitstate import CrawlSpider, Login, Scope, Task, TaskSpider, get_frontier
from tests.support.behaviours import redirect, respond, robots
from tests.support.recorder import record_failure
from tests.support.spiders import LinkSpider
from tests.together.pages import FOOTER, PDF, SIGN_OUT, html, lacks_sign_out, sitemap

#: For each page: its text, and its links.
PAGES = {
    "/": ("Welcome", "/apples", "/old", "/gone", "/terms.pdf"),
    "/apples": ("Apples are crisp", "/", "/pears"),
    "/pears": ("Pears are soft", "/", "/apples", "/plums"),
    "/plums": ("Plums are sweet", "/"),
    "/moved": ("We have a new address", "/"),
    "/listed": ("No link leads here",),
    "/listed-later": ("Nor does any lead here",),
    "/later": ("This is for the second run",),
    "/prices": ("Each run asks for these",),
}
#: What the links lead to, but for the trap and the 404.
REAL = ["/", "/apples", "/moved", "/pears", "/plums", "/terms.pdf"]
COOKIES = {"/": "theme=dark", "/apples": f"history={'x' * 300}"}
#: The trap is a ring of pages, whose links have new session ids.
ADVICE = "Order by noon", "Pay on delivery", "Keep them cool", "Return what is bruised"
TRAP = [f"/help/{'wxyz'[n % 4]}?sid={sha256(bytes(n)).hexdigest()[:32]}" for n in range(80)]


class Shop:
    def __init__(self, web):
        self.site = site = web.site("shop.test", default=self.page)
        self.pages = dict(PAGES)
        self.listed = dict.fromkeys(("/pears", "/listed"), "2020-01-01")
        self.sessions, self.logins = set(), 0
        self.is_for_members = False
        #: At the first visit to one of these paths, the sessions end, or a captcha is shown.
        self.logs_out, self.captchas = set(), set()
        site.routes |= {
            "/robots.txt": robots("Disallow: /secret", f"Sitemap: {site.url('/map.xml')}"),
            "/map.xml": lambda _: sitemap(self.listed),
            "/login": self.login,
            "/old": redirect("/moved", 301),
            "/terms.pdf": PDF,
        }

    def link(self, url):
        self.pages["/"] += (url,)

    def change(self):
        """What happens between two runs."""
        self.sessions.clear()
        self.pages["/plums"] = ("Plums are sold out", "/")
        self.listed["/listed-later"] = "2020-01-02"

    def login(self, exchange):
        if exchange.visit.method == "GET":
            link = SIGN_OUT if cookies_of(exchange.visit).get("s") in self.sessions else ""
            return html(f'<form method="post"><input type="password"></form>{link}{FOOTER}')
        self.sessions.add(session := secrets.token_hex(4))
        self.logins += 1
        return respond(status=302, headers={"Location": "/account", "Set-Cookie": f"s={session}"})

    def page(self, exchange):
        path = exchange.visit.path
        if path in self.logs_out:
            self.logs_out.remove(path)
            self.sessions.clear()
        if self.is_for_members and cookies_of(exchange.visit).get("s") not in self.sessions:
            return html(f"<h1>Please log in</h1>{FOOTER}", packed=True)
        if path in self.captchas:
            self.captchas.remove(path)
            return html("<h1>Are you human?</h1>", packed=True)
        if path in TRAP:
            place = TRAP.index(path)
            text, links = ADVICE[place % 4], TRAP[place + 1 : place + 2]
        elif path == "/account":
            text, links = "Your account", []
        elif path in self.pages:
            text, *links = self.pages[path]
        else:
            return html(SIGN_OUT + FOOTER, status=404)
        headers = {"Set-Cookie": COOKIES[path]} if path in COOKIES else {}
        return html(f"<h1>{text}</h1>{SIGN_OUT}{FOOTER}", *links, packed=True, headers=headers)


def cookies_of(visit):
    pairs = (each.partition("=") for each in visit.headers.get("cookie", "").split("; "))
    return {name: value for name, _, value in pairs}


def item_of(response, **fields):
    text = response.css("h1::text").get() if b"<h1>" in response.body else None
    return {"url": response.url, "text": text, "cached": "cached" in response.flags, **fields}


class Shopper:
    """Its arguments are ``origin``, the path ``first``, and the names of the ``features``."""

    def visitstate_logins(self):
        if "logins" in self.features:
            form = Request(f"{self.origin}/login", self.send_declared_form)
            yield Login(self.origin, form, lacks_sign_out)

    def send_declared_form(self, response):
        yield FormRequest(response.url, formdata={"password": "sesame"})

    def send_form(self, response):
        yield FormRequest(response.url, self.logged_in, formdata={"password": "sesame"})

    def logged_in(self, response):
        return self.first_requests()

    async def start(self):
        if "exclusions" in self.features and self.first == "/":
            await get_frontier(self.crawler).exclude(self.origin + "/{any}?lang={any}&view=print")
        if "start logins" in self.features:
            yield Request(f"{self.origin}/login", self.send_form, dont_filter=True)
            if "logins" not in self.features:
                return
        for request in self.first_requests():
            yield request

    def first_requests(self):
        if "cache" in self.features:
            meta = {"visitstate_every_run": True, "visitstate_revisit": False}
            yield Request(f"{self.origin}/prices", self.take, dont_filter=True, meta=meta)
        yield from self.enter(self.origin + self.first)

    def enter(self, url):
        yield Request(url)

    def take(self, response):
        yield item_of(response)


class Plain(Shopper, LinkSpider):
    def parse(self, response):
        yield item_of(response)
        yield from self.follow(response)


class Ruled(Shopper, CrawlSpider):
    name = "ruled"
    rules = [Rule(LinkExtractor(deny_extensions=[]), "take", errback="failed", follow=True)]

    def parse_start_url(self, response):
        return self.take(response)

    def failed(self, failure):
        record_failure(failure)


class Tasked(Shopper, TaskSpider):
    name = "tasked"

    def enter(self, url):
        self.add_task(Task(url, id=self.first, scope=Scope.ALL, skip_extensions=[]))
        return ()

    def parse_page(self, response, task):
        yield item_of(response, task=task.id)

    def page_failed(self, failure, task):
        record_failure(failure)
