"""Generated sites with crawler traps, and sites that only look like traps. A seed varies each."""

from __future__ import annotations

import calendar
import html
import json
import random
import re
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

TRAPS = "stacking", "calendar", "session", "growing", "filters", "pagination", "subdomains"
LOOKALIKES = "products", "long_list", "events", "cursor"
HOST = "www.site.test"
_FILTERS = {
    "colour": ["red", "blue", "green", "black", "white"],
    "size": ["s", "m", "l", "xl"],
    "brand": ["acme", "bolt", "corex", "dyna"],
    "sort": ["price", "name", "newest"],
    "view": ["grid", "list"],
    "stock": ["yes", "soon"],
}


@dataclass
class Page:
    body: str
    #: Which real page it is, if it is one.
    real: object = None
    content_type: str = "text/html"


class Site:
    """``page(url)`` answers any URL. ``real`` has all that a crawl from / must find."""

    def __init__(self, kinds: tuple[str, ...], seed: int, size: int = 500) -> None:
        self.kinds, self._seed, self._size = kinds, seed, size
        pick = self._pick = random.Random(seed)
        self._noise = random.Random(seed + 1)
        self._words = [
            "".join(
                pick.choices("bdklmnprst", k=1)[0] + pick.choice("aeiou")
                for _ in range(pick.randint(2, 4))
            )
            for _ in range(pick.choice([80, 2000]))
        ]
        sections = pick.sample(self._words, pick.randint(1, 5))
        style = pick.choice(
            ["/{s}/{n}", "/{s}/{t}-{n}.html", "/{s}?id={n}", "/{t}-{n}/", "/{s}/2020/{n}/"]
        )
        self._paths = [
            style.format(s=sections[n % len(sections)], t=self._text(n, 2, "-"), n=n)
            for n in range(size)
        ]
        self._numbers = {path: n for n, path in enumerate(self._paths)}
        self._calendar = pick.choice(
            ["/events?year={y}&month={m}", "/cal/{y}/{m:02}/", "/agenda?d={y}-{m:02}"]
        )
        self._months = list(calendar.month_name) if pick.random() < 0.5 else self._words[:13]
        self._has_days, self._has_clock, self._echoes = (pick.random() < 0.5 for _ in range(3))
        self._session = pick.choice(["sid", "PHPSESSID", ";jsessionid"])
        self._list = pick.choice(["/blog?page={}", "/news/page/{}/"])
        self._stack = pick.choice([f"{HOST}/", f"{HOST}/about", "more/"])
        self._events = {24240 + month for month in pick.sample(range(60), pick.choice([3, 6, 15]))}
        self.real = self._real()

    def page(self, url: str) -> Page:
        _, host, path, query, _ = urlsplit(url)
        path = re.sub(r";jsessionid=\w+", "", path)
        fields = {k: v for k, v in parse_qsl(query) if k != self._session}
        target = path + f"?{urlencode(fields)}" * bool(fields)
        if not host.startswith(HOST):
            port = "".join(host.partition(":")[1:])
            others = [f"http://n{self._noise.randrange(10**6)}.site.test{port}/" for _ in range(3)]
            return self._html([f"Welcome to {host.partition(':')[0]}"], others)
        if target in self._numbers and self._size:
            return self._article(self._numbers[target], host)
        routes: list[Callable[[str, dict[str, str]], Page | None]] = [
            self._month,
            self._listing,
            self._shop,
            self._other,
        ]
        return next(page for route in routes if (page := route(target, fields)))

    def _real(self) -> set[object]:
        if "products" in self.kinds:
            return {("product", n) for n in range(5000)}
        if "long_list" in self.kinds or "cursor" in self.kinds:
            return {("list", n) for n in range(1, 301)}
        return (
            {("event", m) for m in self._events}
            if "events" in self.kinds
            else set(range(self._size))
        )

    def _text(self, number: object, words: int, joint: str = " ") -> str:
        return joint.join(random.Random(f"{self._seed} {number}").choices(self._words, k=words))

    def _html(self, lines: list[str], links: list[str], real: object = None) -> Page:
        clock = [
            f"Served in {self._noise.random():.4f} s by node {self._noise.randrange(999)}"
        ] * self._has_clock
        texts = "".join(
            f"<p>{html.escape(line)}</p>" for line in [self._text("menu", 5), *lines, *clock]
        )
        anchors = "".join(
            f'<a href="{html.escape(self._marked(link))}">More</a>' for link in ["/", *links]
        )
        return Page(f"<html><body>{texts}{anchors}</body></html>", real)

    def _marked(self, link: str) -> str:
        if "session" not in self.kinds or not link.startswith("/"):
            return link
        token, (path, mark, query) = f"{self._noise.getrandbits(64):016x}", link.partition("?")
        if self._session[0] == ";":
            return f"{path}{self._session}={token}{mark}{query}"
        return f"{link}{'&' if mark else '?'}{self._session}={token}"

    def _article(self, number: int, host: str) -> Page:
        near = [2 * number + 1, 2 * number + 2, number // 2, number * 7 % self._size]
        links = [self._paths[n] for n in near if n < self._size]
        links += [self._stack] * ("stacking" in self.kinds)
        links += [f"/login?next={quote(self._paths[number], safe='')}"] * ("growing" in self.kinds)
        if "subdomains" in self.kinds and number % 100 == 7:
            links.append(f"http://{host.replace('www', f'n{number}')}/")
        return self._html([self._text(number, 4), self._text(-number - 1, 30)], links, number)

    def _month_url(self, month: int) -> str:
        return self._calendar.format(y=month // 12, m=month % 12 + 1)

    def _month(self, target: str, fields: dict[str, str]) -> Page | None:
        if not target.startswith(self._calendar[:4]):
            return None
        year, number, *day = map(int, re.findall(r"\d+", target))
        month, title = year * 12 + number - 1, f"{self._months[number]} {year}"
        if day:
            return self._html([f"{day[0]} {title}", "Nothing is on"], [self._month_url(month)])
        has_event = "events" in self.kinds and month in self._events
        links = [self._month_url(month + step) for step in (-1, 1)]
        joint = "&day=" if "?" in target else ""
        links += [f"{target}{joint}{d}" for d in range(1, 29) if self._has_days]
        lines = [title] * self._echoes + [self._text(month, 8) if has_event else "Nothing is on"]
        return self._html(lines, links, ("event", month) if has_event else None)

    def _listing(self, target: str, fields: dict[str, str]) -> Page | None:
        if not target.startswith(self._list[:6]):
            return None
        number = int(re.findall(r"\d+", target)[0])
        title, links = [f"Page {number}"] * self._echoes, [self._list.format(number + 1)]
        if "products" in self.kinds and number <= 100:
            links = links * (number < 100) + [
                f"/product?id={50 * number - n - 1}" for n in range(50)
            ]
            return self._html(title, links)
        if number > (300 if "long_list" in self.kinds else 10):
            return self._html([*title, "There are no posts here"], links)
        posts = [self._text((number, n), 5) for n in range(10)]
        return self._html(title + posts, links * (number != 300), ("list", number))

    def _shop(self, target: str, fields: dict[str, str]) -> Page | None:
        if target.partition("?")[0] != "/shop":
            return None
        chosen = random.Random(target).sample(range(60), 6)
        lines = [", ".join(f"{k}: {v}" for k, v in fields.items())] * self._echoes
        links = [
            f"/shop?{urlencode(fields | {k: v})}" for k, values in _FILTERS.items() for v in values
        ]
        return self._html(lines + [self._text(("ware", n), 3) for n in chosen], links)

    def _other(self, target: str, fields: dict[str, str]) -> Page:
        if target.startswith("/product?"):
            number = int(fields["id"])
            line = (
                f"Product {number}"
                if self._echoes
                else f"{self._text(number, 3)}, {number * 37 % 9973} g"
            )
            return self._html([line], [], ("product", number))
        if target.startswith("/api?"):
            number = int(fields["cursor"], 16) // 7919**3
            following = f"/api?cursor={(number + 1) * 7919**3:x}" if number < 300 else None
            items = [{"id": 10 * number + n, "ok": True} for n in range(10)]
            return Page(
                json.dumps({"items": items, "next": following}),
                ("list", number),
                "application/json",
            )
        if target.startswith("/login?"):
            return self._html(["Please sign in"], [f"/login?next={quote(target, safe='')}"])
        if target.startswith("/list?"):
            grown = target.replace("&", "&amp;") + "&x=1" if len(target) < 1500 else target
            return self._html(["All our lists"], [grown.replace("%3B", ";")])
        entries = {
            "calendar": self._month_url(24270),
            "events": self._month_url(24240 + self._seed * 13 % 60),
            "growing": "/list?x=1&y=2",
            "filters": "/shop",
            "cursor": f"/api?cursor={7919**3:x}",
            **dict.fromkeys(("pagination", "products", "long_list"), self._list.format(1)),
        }
        links = [link for kind, link in entries.items() if kind in self.kinds]
        links += self._paths[:1] * bool(set(self.kinds) - set(LOOKALIKES) or not self.kinds)
        return self._html(
            [self._text("home", 20)], links + [self._stack] * ("stacking" in self.kinds)
        )


def links_of(body: str) -> list[str]:
    return [html.unescape(link) for link in re.findall(r'(?:href=|"next": )"([^"]*)"', body)]
