"""Which links are suspected of ending a session, and how far a conviction reaches."""

import pytest

from scrapy_visitstate.features.logins.logouts import Logouts, with_tokens_of

SITE = "http://a.test"


def session(logouts, *paths, outlived=()):
    """Fetch the paths, end the session, and return the suspects."""
    for path in outlived:
        logouts.sent(SITE + path)
        logouts.answered(SITE + path)
    logouts.was_alive(logouts.sent(SITE + paths[0]))
    for path in paths:
        logouts.sent(SITE + path)
    return [url.removeprefix(SITE) for url in logouts.session_ended()]


def convict(logouts, *paths):
    return [logouts.convict(SITE + path, SITE + path) for path in paths][-1].removeprefix(SITE)


def test_one_expiry_casts_no_doubt_on_a_page_and_two_convict_none():
    logouts = Logouts()
    assert session(logouts, "/p/1", "/p/2", outlived=["/p/0"]) == []
    assert session(logouts, "/p/2", "/p/3") == ["/p/2"]
    assert not logouts.ends_session(f"{SITE}/p/2")
    logouts.acquit(f"{SITE}/p/2")
    assert session(logouts, "/p/2") == []


def test_links_that_are_alike_and_unlike_the_pages_are_suspected():
    logouts = Logouts()
    session(logouts, "/w?id=1&do=end", "/w?id=2&do=show", outlived=["/w?id=0&do=show"])
    assert session(logouts, "/w?id=3&do=show", "/w?id=4&do=end") == ["/w?id=4&do=end"]


@pytest.mark.parametrize(
    ("path", "is_named"),
    [
        ("/accounts/logout/", True),
        ("/LogOff.aspx", True),
        ("/users/sign_out", True),
        ("/index.php?title=Special:UserLogout", True),
        ("/?logout=1", True),
        ("/blogout", False),
        ("/logout-explained", False),
        ("/login?next=/logout", False),
    ],
)
def test_a_name_is_reason_for_a_test(path, is_named):
    logouts = Logouts()
    assert logouts.needs_test_first(SITE + path) is is_named
    assert not logouts.ends_session(SITE + path)


@pytest.mark.parametrize(
    ("paths", "pattern", "spared"),
    [
        (["/logout"], "/logout", "/help/logout"),
        (["/logout?next=/a"], "/logout?next={any}", "/logout/faq?next=/a"),
        (["/w?id=a&do=logout"], "/w?id={any}&do=logout", "/w?id=logout&do=edit"),
        (["/w?id=a&logout=1"], "/w?id={any}&logout=1", "/w?id=a&logout=0"),
        (["/me/bye", "/me/quit"], "/me/quit", "/me/orders"),
        (["/bye", "/quit", "/end"], "/end", "/about"),
        (["/1/bye", "/2/bye", "/3/bye"], "/{any}/bye", "/4/edit"),
        (["/p/1", "/p/2", "/p/3"], "/p/3", "/p/4"),
    ],
)
def test_how_far_a_conviction_reaches(paths, pattern, spared):
    logouts = Logouts()
    session(logouts, "/x", outlived=["/p/0"])
    assert convict(logouts, *paths) == pattern
    assert all(logouts.ends_session(SITE + path) for path in paths)
    assert not logouts.ends_session(SITE + spared)


def test_a_link_gets_the_token_of_the_present_session():
    page = '<a href="/out?id=2&amp;t=22bbbbbbbb">x</a> /item/33cccccccc /item/44dddddddd'
    assert with_tokens_of(page, f"{SITE}/out?id=1&t=11aaaaaaaa") == f"{SITE}/out?id=1&t=22bbbbbbbb"
    assert with_tokens_of(page, f"{SITE}/item/11aaaaaaaa") == f"{SITE}/item/11aaaaaaaa"


def test_a_named_link_whose_token_cannot_be_renewed_takes_three_strikes():
    logouts = Logouts()
    strikes = [logouts.strike(f"{SITE}/logout?t={n}aaaaaaaaa") for n in range(3)]
    assert strikes == [False, False, True]
    assert not any(logouts.strike(f"{SITE}/help/logout") for _ in range(3))
