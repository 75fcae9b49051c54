"""The rules for an outcome that may be a ban, or may be about its page alone."""

from ..lease import FetchResult, Lease


def page_to_check(lease: Lease, outcome: FetchResult) -> str:
    """If the outcome is in doubt, a page that has worked, and that can settle the doubt."""
    visit = lease.visit
    is_suspect = outcome.may_be_ban and (outcome.responded or visit.health.broken)
    # Through a proxy, it would be the proxy that is banned.
    return visit.last_good if is_suspect and lease.is_queued and lease.route is None else ""


def is_page_to_check(lease: Lease) -> bool:
    return lease.is_queued and lease.visit.last_good == lease.record.url


def is_banned(lease: Lease) -> bool:
    return lease.visit.health.banned


def is_held_for_ban(lease: Lease, now: float) -> bool:
    return is_banned(lease) and now < lease.visit.health.not_before


def time_for_evidence(lease: Lease) -> float:
    """How long to wait for another page of the site to show whether it still answers."""
    visit, host = lease.visit, lease.visit.host
    has_more = visit.fetching or visit.reserved or any(map(len, visit.queues.values()))
    if visit.health.broken or not has_more:
        return 0.0
    return 1 + 2 * max(host.interval, host.pace.interval)
