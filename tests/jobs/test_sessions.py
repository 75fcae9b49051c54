"""Sessions that expire, links that end them, and pages that only look logged out.

A login holds only its own site, so one crawl tries many sites at once.
"""

import pytest

from tests.shared.cluster import Cluster
from tests.support.behaviours import redirect, respond, status, when
from tests.support.club import FIELDS, FORM, MARK, PASSWORD, Club, html, options_for
from tests.support.runner import on_every_reactor
from tests.support.settings import HOUR, NO_HEARTBEAT, short_waits

#: A login that is counted as failed keeps the crawl from ending.
NO_FAILURE = {"VISITSTATE_FAILURES": {"login": {"wait": HOUR}}, **NO_HEARTBEAT}
ADD_USER = html(
    MARK + '<form><input name="user"><input type="password" name="new1">'
    '<input type="password" name="new2"></form>'
)
CSV = respond("a,b\n1,2\n", headers={"Content-Type": "text/csv"})


def clubs_of(web, variants):
    return {name: Club(web, f"{name}.test", **options) for name, options in variants.items()}


def assert_all_logged_in(result, clubs):
    assert (result.reason, result.stats.get("visitstate/failures/login")) == ("finished", None)
    assert [item["url"] for item in result.items if item["is_guest"]] == []
    counts = {url: result.fetched.count(url) for club in clubs.values() for url in club.urls}
    assert {url: count for url, count in counts.items() if count != 1} == {}


@on_every_reactor
def test_links_that_end_the_session_are_learned(web, crawl):
    named = {
        "one": {"logout": "/logout"},
        "next": {"logout": "/logout?next=/p/{page}", "goodbye": "next"},
        "wiki": {"logout": "/wiki?id={page}&do=logout&sectok={token}", "guests": "page"},
        "path": {"logout": "/sign-out/{token}", "goodbye": "page", "guests": 404},
        "hand": {"logout": "/logout?next={page}", "goodbye": "home", "by_hand": True},
        "weak": {"logout": "/logout?next={page}", "guests": "page", "by_hand": True},
    }
    unnamed = {
        "bye": {"logout": "/bye", "goodbye": "page", "guests": "page"},
        "each": {"logout": "/bye?from={page}", "goodbye": "next"},
        "deep": {"logout": "/p/{page}/leave", "goodbye": "home", "guests": "home"},
        "token": {"logout": "/do?id={page}&act=end&t={token}", "guests": "page"},
        "quiet": {"logout": "/bye?from={page}", "goodbye": 204, "by_hand": True},
    }
    clubs = clubs_of(web, {name: each | {"size": 25} for name, each in (named | unnamed).items()})
    result = crawl(**options_for(*clubs.values()), **NO_FAILURE)

    assert_all_logged_in(result, clubs)
    assert {name: clubs[name].logins for name in named} == dict.fromkeys(named, 3)
    assert {name: clubs[name].logins for name in unnamed if clubs[name].logins > 12} == {}
    assert set(result.failed.values()) == {"URLExcluded"}
    assert len(result.logged("Logging in at")) == sum(club.logins for club in clubs.values())
    assert result.logged("/wiki?id={any}&do=logout&sectok={any} end the session")


def test_no_page_is_blamed_for_an_expiry(web, crawl):
    article = {"/help/logout": html(MARK)}
    variants = {
        "blog": {"guests": "page", "expires_at": ["/p/5"]},
        "home": {"guests": "home", "expires_at": ["/p/5", "/p/20"]},
        "hidden": {"guests": 404, "expires_at": ["/p/5", "/p/20"]},
        "empty": {"guests": 204, "expires_at": ["/p/5", "/p/20"]},
        "first": {"expires_at": ["/p/0"]},
        "twice": {"expires_at": ["/p/7"] * 2},
        "hand": {"expires_at": ["/p/7"] * 2, "by_hand": True},
        "article": {"extra": article, "expires_at": article},
        "short": {"lifetime": 5},
        "moved": {"guests": "moved", "expires_at": ["/p/5", "/p/20"]},
        "refresh": {"guests": "refresh", "expires_at": ["/p/5", "/p/20"]},
    }
    clubs = clubs_of(web, variants)
    result = crawl(**options_for(*clubs.values()), **NO_FAILURE)
    assert_all_logged_in(result, clubs)
    assert clubs["article"].site.url("/help/logout") in result.fetched
    assert (result.failed, result.logged("end the session")) == ({}, [])


def test_a_session_that_is_used_up_convicts_no_article(web, crawl):
    """With one of these lifetimes, the session runs out in the midst of the article's test."""
    article = {"/how-to-logout": html(MARK)}
    variants = {f"s{n}": {"lifetime": n, "extra": article, "size": 1} for n in range(3, 9)}
    clubs = clubs_of(web, variants)
    result = crawl(**options_for(*clubs.values()), **NO_FAILURE)
    assert (result.failed, result.logged("end the session")) == ({}, [])
    assert {club.site.url("/how-to-logout") for club in clubs.values()} <= set(result.fetched)


def neighbours(web, first, second):
    """Two hosts with one session."""
    cookie = "Path=/; Domain=club.test"
    clubs = clubs_of(
        web, {"a.club": first | {"cookie": cookie}, "b.club": second | {"cookie": cookie}}
    )
    one, other = clubs.values()
    other.sessions = one.sessions
    return clubs, one, other


def test_a_neighbour_has_no_part_in_the_session_that_tests_a_link(web, crawl):
    """A logout among its pages would be blamed on the link."""
    clubs, one, _ = neighbours(web, {"size": 1, "extra": {"/help/logout": html(MARK)}}, {"size": 1})
    assert_all_logged_in(crawl(**options_for(*clubs.values()), **NO_FAILURE), clubs)
    page, test = (one.site.visits_to(path)[0] for path in ("/p/0", "/help/logout"))
    assert page.headers["cookie"] != test.headers["cookie"]


def test_the_login_of_a_neighbour_does_not_vouch_for_an_earlier_response(web, crawl):
    clubs, one, other = neighbours(web, {"size": 5}, {"size": 2, "guests": 404})

    def first(club, condition, then):
        async def behaviour(exchange):
            del club.site.routes["/p/1"]
            return await when(condition, then)(exchange)

        club.site.routes["/p/1"] = behaviour

    # Both find the session ended, and the second answer comes once the first host has a new one.
    first(one, lambda: other.site.visits_to("/p/1"), redirect("/login"))
    first(other, lambda: one.site.visits_to("/p/4"), status(404))
    assert_all_logged_in(crawl(**options_for(*clubs.values()), **NO_FAILURE), clubs)


def test_what_only_looks_logged_out_costs_no_login_and_no_page(web, crawl):
    files = {"/a.csv": CSV, "/gone": status(404), "/old": redirect("/new")}
    variants = {
        "secure": {"tls": True, "by_hand": True},
        "admin": {"extra": {"/add-user": ADD_USER}, "by_hand": True},
        "files": {"extra": files},
        "astray": {"landing": "/nowhere"},
        "stays": {"landing": None},
        "popups": {"extra": {f"/popup{n}": html("Help") for n in range(12)}},
        "barred": {"extra": {"/staff": html(FORM)}},
    }
    clubs = clubs_of(web, variants)
    result = crawl(**options_for(*clubs.values()), **NO_FAILURE)

    assert_all_logged_in(result, clubs)
    admin, files, popups = (clubs[name] for name in ("admin", "files", "popups"))
    extra = [admin.site.url("/add-user"), files.site.url("/a.csv"), files.site.url("/new")]
    assert {*extra, *map(popups.site.url, popups.extra)} <= set(result.fetched)
    barred = clubs["barred"].site.url("/staff")
    assert result.failed == {files.site.url("/gone"): "HttpError", barred: "LoggedOut"}
    del clubs["barred"]
    logins = {name: club.logins for name, club in clubs.items()}
    assert logins == dict.fromkeys(clubs, 1) | {"popups": 2}


def test_the_first_page_does_not_fail_a_login_that_has_worked(web, crawl):
    variants = {
        "popup": {"extra": {"/first": html("Help")}},
        "barred": {"extra": {"/first": html(FORM)}},
    }
    clubs = clubs_of(web, variants)
    options = options_for(*clubs.values()) | {"CONCURRENT_REQUESTS_PER_DOMAIN": 1}
    options["seeds"][:0] = popup, barred = [club.site.url("/first") for club in clubs.values()]
    result = crawl(**options, **NO_FAILURE)
    assert_all_logged_in(result, clubs)
    assert (popup in result.fetched, result.failed) == (True, {barred: "LoggedOut"})


def test_a_later_run_knows_the_links(web, job, command):
    club = Club(web, "a.test", size=60, logout="/out?id={page}&do=logout&t={token}")
    running = job.start(**options_for(club), DOWNLOAD_DELAY=0.01)
    running.wait_until(lambda: running.logged("end the session"))
    running.stop()
    job(**options_for(club))
    assert (club.logins, club.logouts) == (4, 2)
    assert sorted(job.delivered) == sorted(club.urls)
    assert "do=logout" in command("log", "--outcome", "excluded")


@pytest.mark.slow
def test_another_worker_knows_the_links(web, crawl, postgres):
    club = Club(web, "a.test", size=90, logout="/logout?next={page}")
    cluster, options = Cluster(crawl, postgres), options_for(club)
    first = cluster.add(DOWNLOAD_DELAY=0.03, **options)
    first.wait_until(lambda: first.logged("end the session"))
    first.stop()
    assert cluster.add(**options).wait().reason == "finished"
    assert (sorted(cluster.fetched), club.logouts) == (sorted(club.urls), 2)


def test_a_failure_names_the_page_and_the_cause(web, job, command):
    causes = {
        "password": "/login is still logged out, and asks for the password again",
        "field": "/login has no form with 'usr'; the closest one asks for 'pin', 'user'",
        "mark": "/p/0 is still logged out after it: nothing on it matches '#mee'",
        "loose": "/login before the login, so it cannot tell",
    }
    variants = {
        "password": {"fields": FIELDS | {"pin": f"not-{PASSWORD}"}},
        "field": {"fields": {"usr": "ann", "pin": PASSWORD}},
        "mark": {"mark": "#mee"},
        "loose": {"mark": "form"},
    }
    clubs = clubs_of(web, variants)
    result = job(**options_for(*clubs.values()), VISITSTATE_FAILURES=short_waits(0.01))

    assert (result.reason, result.fetched, result.failed) == ("login_failed", [], {})
    held = {each["origin"]: each["cause"] for each in command.json("status")["failed_logins"]}
    report = command.json("report")["failed_logins"]
    assert {each["origin"]: each["cause"] for each in report} == held
    for name, club in clubs.items():
        cause = club.site.origin + causes[name]
        assert result.logged("failed 4 times", cause, level="ERROR")
        assert cause in held[club.site.origin]
        why = " ".join(command("why", club.urls[0]).split())
        assert "has to log in to its site first" in why
        assert cause in why
    assert "is held by its login" in " ".join(command("status").split())
    assert "Sites held by their logins" in command("report")
    assert PASSWORD not in str(result.log)
    assert not any(PASSWORD.encode() in content for content in job.contents().values())


def test_the_status_names_a_login_that_waits_for_its_next_try(web, job, command):
    club = Club(web, "a.test", fields=FIELDS | {"pin": "guess"})
    running = job.start(**options_for(club), **NO_FAILURE)
    running.wait_until(lambda: running.logged("will be tried again"))
    running.wait_until(lambda: command.json("status")["failed_logins"])
    assert "its login has failed" in " ".join(command("why", club.urls[0]).split())
    running.stop()
