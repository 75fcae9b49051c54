"""Puts waits, endings and failures in words that need no manual."""

import re
from http import HTTPStatus

from ..outcomes import PURGED_BY_ORDER, Outcome
from ..states import Wait

#: What a queued request may wait for, besides a ``Wait`` of its queue.
REVISIT_INTERVAL = "its revisit interval"
OWN_WAIT = "a wait of its own"
BETTER_REQUESTS = "better requests"
WAITS = {
    OWN_WAIT: "It has a wait of its own before it is tried",
    Wait.TURN.value: "Its host is waiting for its turn among the others",
    Wait.FREEZE.value: "Its host is frozen, so nothing is fetched from it",
    Wait.SNOOZE.value: "Its host has been snoozed",
    Wait.LOOKUP.value: "Its host's name is being looked up",
    Wait.HANDOVER.value: "Its host is moving to another worker",
    Wait.ROBOTS.value: "Its site's robots.txt has to be fetched first",
    Wait.LOGIN.value: "The crawl has to log in to its site first",
    Wait.PROBE.value: "One request goes ahead alone, to see whether its site answers",
    Wait.BACKOFF.value: "Its site is failing, and is left alone for a while",
    Wait.THROTTLED.value: "Its site has refused requests or asked the crawl to wait",
    Wait.CRAWL_DELAY.value: "Its site's robots.txt asks for a delay between requests",
    Wait.LEARNED.value: "Its site has refused a faster pace",
    Wait.HOST_DELAY.value: "Its host has a delay between requests",
    Wait.HOST_REST.value: "Its host rests after each response",
    Wait.HOST_CONCURRENCY.value: "Its host has as many requests under way as it may",
    Wait.ADDRESS_REST.value: "Its IP address rests after each response",
    Wait.ADDRESS_CONCURRENCY.value: "Its IP address has as many requests under way as it may",
}
#: By the kind of a failure that may have no status.
_FAILURES = {
    "dns": "its name could not be looked up",
    "connect": "no connection could be made",
    "tls": "no secure connection could be made",
    "timeout": "it did not answer in time",
    "dropped": "the connection was lost",
    "banned": "it refuses the crawler",
    "login": "its login has failed",
    "robots": "its robots.txt could not be fetched",
    "proxy": "its proxy has failed",
}
_ENDINGS = {
    "never_seen": "has not been seen by this crawl",
    "under_way": "is being fetched now, or its callback is running",
    Outcome.GIVEN_UP.value: "was given up",
    Outcome.IGNORED.value: "was dropped by a downloader middleware",
    Outcome.BLOCKED.value: "was not fetched, because it is blocked",
    Outcome.OVER_BUDGET.value: "was not fetched, because of a page limit",
    Outcome.MALFORMED.value: "is not a valid URL",
    Outcome.DELETED.value: "was deleted from the queue by an order",
    Outcome.SET_ASIDE.value: "was set aside",
    Outcome.LOST.value: "was lost",
    Outcome.TRAP.value: "was skipped as a crawler trap",
    Outcome.FROZEN.value: "was not fetched, because its host is frozen",
}


def cause_in_words(reason: str) -> str:
    """Spell out a site's trouble, such as "server: HTTP 500". Other texts stay as they are."""
    kind, _, detail = reason.partition(": ")
    if kind in _FAILURES:
        return f"{_FAILURES[kind]}: {detail}"
    return f"it answered {detail}" if kind.isalpha() and detail.startswith("HTTP ") else reason


def ending_in_words(status: str, detail: str) -> str:
    """Say what became of a URL. The words follow the URL."""
    if status == Outcome.SUCCEEDED.status:
        return f"was fetched, and the site answered {_http(detail)}" if detail else "was fetched"
    if status == Outcome.REDIRECTED.status:
        return f"led on to {detail}" if "://" in detail else "was replaced by another request"
    if status == Outcome.GIVEN_UP and detail.startswith("failed "):
        return f"{detail}, and was given up"
    if status == Outcome.FORBIDDEN:
        return "was not fetched, because its site's robots.txt disallows it"
    if status == Outcome.ROBOTS_UNREACHABLE:
        cause = detail.partition(": ")[2]
        return f"was not fetched, because its site's robots.txt could not be read ({cause})"
    if status == Outcome.PURGED and detail == PURGED_BY_ORDER:
        return "is not fetched, because its site was purged by an order"
    if status == Outcome.PURGED:
        return f"is not fetched, because the crawl gave its site up: {cause_in_words(detail)}"
    if status == Outcome.EXCLUDED:
        return f"is excluded {detail}" if detail.startswith("by ") else f"is excluded: {detail}"
    return _ENDINGS[status] + (f": {detail}" if detail else "")


def _http(status: str) -> str:
    if re.fullmatch(r"\d{3}", status) and int(status) in set(HTTPStatus):
        return f"HTTP {status} {HTTPStatus(int(status)).phrase}"
    return f"HTTP {status}"
