"""A small crawl for every pair of features, judged by what each of the two must do."""

import json
import re
from itertools import combinations

import pytest

from scrapy_visitstate.feature_list import FEATURES
from tests.shared.cluster import Cluster, SharedCommand
from tests.support.settings import short_waits
from tests.support.traffic import paths
from tests.support.traps import IMPATIENT
from tests.together.pages import ALWAYS_DUE, FOOTER, REVISITS, html, lacks_footer
from tests.together.shop import REAL, TRAP, Plain, Ruled, Shop, Tasked, cookies_of
from tests.warc.archive import Archive


class Feature:
    """What one feature adds to a trial, and its evidence of having been at work."""

    #: Its line in ``FEATURES``, if it has one.
    folder = None
    settings = {}
    needs_second_run = False
    #: The pages that it adds to the spider's items, in the first run and in the second.
    adds = (), ()

    def prepare(self, trial):
        pass


class Logins(Feature):
    folder = "features.logins"

    def prepare(self, trial):
        trial.shop.is_for_members = True
        trial.shop.logs_out.add("/pears")

    def check(self, trial):
        assert trial.total("visitstate/logged_out") >= 1
        assert trial.shop.logins >= 1 + len(trial.runs)


class StartLogins(Feature):
    folder = "features.logins"
    needs_second_run = True

    def prepare(self, trial):
        trial.shop.is_for_members = True

    def check(self, trial):
        assert trial.total("visitstate/logins", run=1) == 1
        assert trial.shop.sessions


class Revisits(Feature):
    folder = "features.revisits"
    settings = REVISITS
    needs_second_run = True
    adds = (), ("/plums",)

    def check(self, trial):
        assert trial.shop.site.visits_to("/apples")[-1].status == 304
        assert trial.total("visitstate/revisits/changed") == 1


class Sitemaps(Feature):
    folder = "features.sitemaps"
    settings = {"VISITSTATE_SITEMAPS": True, **ALWAYS_DUE}
    needs_second_run = True
    adds = ("/listed",), ("/listed-later",)

    def check(self, trial):
        assert trial.total("visitstate/sitemaps/urls") == 2 + 3


class Traps(Feature):
    folder = "features.traps"
    settings = IMPATIENT

    def prepare(self, trial):
        trial.shop.link(TRAP[0])

    def check(self, trial):
        assert "CrawlerTrap" in {trial.failed.get(trial.shop.site.url(path)) for path in TRAP}
        assert TRAP[-1] not in paths(trial.shop.site.visits)


class Exclusions(Feature):
    folder = "features.exclusions"
    needs_second_run = True

    def prepare(self, trial):
        trial.shop.link("/apples?view=print&lang=en")
        trial.shop.pages["/later"] += ("/later?lang=de&view=print",)

    def check(self, trial):
        """Only the first run is given the rule."""
        assert [list(run.failed.values()).count("URLExcluded") for run in trial.runs] == [1, 1]
        assert not any("print" in path for path in paths(trial.shop.site.visits))


class Feeds(Feature):
    folder = "features.feeds"
    needs_second_run = True

    def prepare(self, trial):
        self.feed = trial.folder / "items.json"
        trial.settings["FEEDS"] = {str(self.feed): {"format": "json"}}

    def check(self, trial):
        """Scrapy alone would leave two arrays in the file."""
        assert json.loads(self.feed.read_text()) == trial.items(0) + trial.items(1)


class Warc(Feature):
    folder = "features.warc"

    def prepare(self, trial):
        self.archive = Archive(trial.folder / "archive")
        trial.settings |= self.archive.settings

    def check(self, trial):
        site, answers = trial.shop.site, self.archive.records("response", "revisit")
        archived = [each.url for each in answers if each.url.startswith(site.origin)]
        assert len(archived) == len(site.visits)
        assert set(archived) >= set(map(site.url, REAL))
        assert 304 not in {each.status for each in answers}
        assert not re.search(rb"sesame|Cookie", self.archive.text)


class CrawlLog(Feature):
    folder = "features.crawl_log"

    def check(self, trial):
        lines = trial.command("log", "--limit", 0, "--format", "jsonl").splitlines()
        logged = {(entry["url"], entry["outcome"]) for entry in map(json.loads, lines)}
        outcomes = dict.fromkeys(REAL, "succeeded") | {"/old": "redirected", "/gone": "http_error"}
        assert {(trial.shop.site.url(path), each) for path, each in outcomes.items()} <= logged


class Cookies(Feature):
    folder = "features.cookies"
    settings = {"VISITSTATE_COOKIES_MAX_BYTES": 200}
    needs_second_run = True

    def check(self, trial):
        site = trial.shop.site
        assert cookies_of(site.visits_to("/later")[0])["theme"] == "dark"
        assert not any("history" in cookies_of(visit) for visit in site.visits)


class Spam(Feature):
    folder = "features.spam"
    settings = {
        "VISITSTATE_SPAM_DETECTOR": "scrapy_visitstate.spam.WeightedTerms",
        "VISITSTATE_SPAM_PAGES": 2,
    }

    def prepare(self, trial):
        (terms := trial.folder / "terms.txt").write_text("casino 2\n")
        trial.settings["VISITSTATE_SPAM_TERMS"] = str(terms)
        routes = {f"/{n}": html(f"casino {FOOTER}", f"/{n + 1}") for n in range(3)}
        self.site = trial.web.site("spam.test", routes, default=html(FOOTER, status=404))
        trial.shop.link(self.site.url("/0"))

    def check(self, trial):
        assert trial.total("visitstate/spam/frozen") == 1
        assert {"/0", "/1", "/2"} & set(paths(self.site.visits)) == {"/0", "/1"}


class PrivateHosts(Feature):
    folder = "features.private_hosts"
    settings = {"VISITSTATE_PRIVATE_IPS": ["127.0.0.0/16"]}

    def prepare(self, trial):
        self.site = trial.web.site("inside.test", address="127.0.0.9")
        trial.shop.link(self.site.url())

    def check(self, trial):
        assert (trial.failed[self.site.url()], self.site.connections) == ("HostBlocked", [])


class Links(Feature):
    folder = "features.links"

    def check(self, trial):
        """A link that is dropped early is counted, but never becomes a request."""
        signals = [each for run in trial.runs for each in run.signals("request_dropped")]
        assert trial.total("dupefilter/filtered") > len(signals)


class Tasks(Feature):
    folder = "tasks"

    def check(self, trial):
        in_task = {item["url"] for item in trial.items(0) if item.get("task") == "/"}
        assert in_task >= set(map(trial.shop.site.url, REAL))


class Cache(Feature):
    needs_second_run = True
    adds = ("/prices",), ("/prices",)

    def prepare(self, trial):
        trial.settings |= {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(trial.folder / "cache")}

    def check(self, trial):
        items = trial.items(0) + trial.items(1)
        assert [item["cached"] for item in items if "/prices" in item["url"]] == [False, True]


class Refusals(Feature):
    settings = {"VISITSTATE_IS_REFUSAL": lacks_footer}

    def prepare(self, trial):
        trial.shop.captchas.add("/plums")

    def check(self, trial):
        assert trial.total("visitstate/failures/banned") == 1


class Workers(Feature):
    """A second worker carries on from the first."""

    folder = "workers"
    needs_second_run = True

    def prepare(self, trial):
        cluster = Cluster(trial.crawl, trial.fixture("postgres"))
        if "feeds" not in trial.names:  # The database keeps no items.
            del trial.settings["JOBDIR"]
        trial.settings |= cluster.settings
        trial.command = SharedCommand(cluster, trial.fixture("capsys"))

    def check(self, trial):
        assert trial.command.json("status")["fetched"] > len(REAL)


TABLE = {
    "logins": Logins,
    "start logins": StartLogins,
    "revisits": Revisits,
    "sitemaps": Sitemaps,
    "traps": Traps,
    "exclusions": Exclusions,
    "feeds": Feeds,
    "warc": Warc,
    "crawl log": CrawlLog,
    "cookies": Cookies,
    "spam": Spam,
    "private hosts": PrivateHosts,
    "links": Links,
    "tasks": Tasks,
    "cache": Cache,
    "refusals": Refusals,
    "workers": Workers,
}
#: The pairs that cannot go together. Both are turned on, and the one named here must do no harm.
GIVES_WAY = {
    ("logins", "start logins"): "start logins",  # A host with a Login has that one session.
    ("revisits", "tasks"): "revisits",  # A task has its own seen test, so its pages do not recur.
    ("sitemaps", "tasks"): "sitemaps",  # The sites of tasks are left out.
    ("links", "tasks"): "links",  # A task follows its links by itself.
}
#: ``make test`` runs only these.
QUICK = {("logins", "sitemaps"), ("revisits", "traps"), ("start logins", "revisits")}


class Trial:
    def __init__(self, names, fixture):
        self.names, self.fixture, self.runs = names, fixture, []
        self.web, self.crawl, self.command = map(fixture, ("web", "crawl", "command"))
        self.folder = fixture("tmp_path")
        self.shop = Shop(self.web)
        self.settings = {
            "JOBDIR": str(self.command.folder),
            "ROBOTSTXT_OBEY": True,
            "VISITSTATE_FAILURES": short_waits(0.01),
        }

    def run(self, first, added):
        """Crawl from the path *first*, and check what must hold whatever the features are."""
        spider = Tasked if "tasks" in self.names else Ruled if "links" in self.names else Plain
        site = self.shop.site
        arguments = {"origin": site.origin, "first": first, "features": self.names}
        result = self.crawl(spider=spider, arguments=arguments, **self.settings)
        self.runs.append(result)
        assert (result.reason, result.logged(level="ERROR")) == ("finished", [])
        texts = {site.url(path): text for path, (text, *_) in self.shop.pages.items()}
        got = [
            (item["url"], item["text"])
            for item in result.items
            if item["url"].startswith(site.origin) and "/help/" not in item["url"]
        ]
        assert sorted(got) == [(url, texts.get(url)) for url in sorted(map(site.url, added))]

    def items(self, run):
        return self.runs[run].items

    def total(self, stat, run=None):
        return sum(
            each.stats.get(stat, 0) for each in (self.runs if run is None else [self.runs[run]])
        )

    @property
    def failed(self):
        return self.runs[0].failed


def test_every_feature_is_in_the_table():
    in_a_crawl = set(FEATURES) - {"spiders"}  # That has only sub-commands.
    assert {feature.folder for feature in TABLE.values()} - {None} == in_a_crawl


@pytest.mark.parametrize(
    "names",
    [
        pytest.param(pair, id="+".join(pair), marks=() if pair in QUICK else pytest.mark.slow)
        for pair in combinations(TABLE, 2)
    ],
)
def test_two_features_work_together(names, request):
    trial = Trial(names, request.getfixturevalue)
    features = {name: TABLE[name]() for name in names}
    for feature in features.values():
        trial.settings |= feature.settings
        feature.prepare(trial)
    at_work = [feature for name, feature in features.items() if name != GIVES_WAY.get(names)]

    trial.run("/", [*REAL, *(path for each in at_work for path in each.adds[0])])
    assert trial.failed[trial.shop.site.url("/gone")] == "HttpError"
    if any(feature.needs_second_run for feature in features.values()):
        trial.shop.change()
        trial.run("/later", ["/later", *(path for each in at_work for path in each.adds[1])])
    for feature in at_work:
        feature.check(trial)
