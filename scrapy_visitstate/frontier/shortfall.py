"""Judges whether a run that has nothing left to do is complete, and if not, why."""

from collections import Counter

NOTHING_FETCHED = "nothing_fetched"
#: The reasons for closing a run that has nothing left to do and is not complete, in words.
EXPLANATIONS = {
    "feed_error": "a feed could not be written or delivered",
    "hosts_purged": "every site has been given up",
    "login_failed": "a login keeps failing",
    "pages_lost": "over a tenth of its pages were lost to outages and bans",
    "pages_waiting": "a site has asked for a longer wait than the crawl stays open for",
    "requests_set_aside": "some requests could not be stored, or made again from the job",
    "start_error": "the spider's start() has raised an exception",
    NOTHING_FETCHED: "no page has succeeded",
}
#: Those of a run that has done its work, but has left some for another.
INCOMPLETE = tuple(reason for reason in EXPLANATIONS if reason != NOTHING_FETCHED)
#: All those of a run that had nothing left to do.
RUN_OUT = ("finished", NOTHING_FETCHED, *INCOMPLETE)
#: The reasons for which a command exits with 1.
FAILURES = (*INCOMPLETE, NOTHING_FETCHED, "disk_full", "network_outage", "store_error")

# The store's counters that this goes by. A request that has ended is in at most one of them.
SUCCEEDED = "outcomes/succeeded"
#: Failed, but of use: a status that the spider handles, or a recurring page's removal.
HANDLED = "pages/handled"
#: Failed for a cause of its own, such as a 404 or an error in its callback.
FAILED = "pages/failed"
#: Lost to an outage or a ban of a site that had answered.
LOST = "pages/lost"
#: Lost with a site that has never answered, or refused by the user's own limits.
UNREACHED = "pages/unreached"
#: Given up because the site has asked for a long wait.
NOT_WAITED_FOR = "pages/not_waited_for"
#: Could not be stored, or made again from what was stored.
SET_ASIDE = "pages/set_aside"
#: Not of requests, but of the sites that were stopped for their logins.
FAILED_LOGINS = "failed_logins"
COUNTERS = (
    SUCCEEDED,
    HANDLED,
    FAILED,
    LOST,
    UNREACHED,
    NOT_WAITED_FOR,
    SET_ASIDE,
    FAILED_LOGINS,
)

#: The share of its pages that a complete crawl may lose to outages and bans.
MOST_LOST = 0.1


def shortfall(
    run: Counter[str], round_: Counter[str], job: Counter[str], *, is_frozen: bool, is_waiting: bool
) -> str | None:
    """The reason to close for, by the counts of this run, of its round and of the whole job.

    The flags say whether requests are left in frozen queues, and waiting for a stated time.
    """
    if run[FAILED_LOGINS] and is_frozen:  # If not, the site has been unfrozen since.
        return "login_failed"
    if run[SET_ASIDE]:
        return "requests_set_aside"
    if is_waiting or run[NOT_WAITED_FOR]:
        return "pages_waiting"
    if run[LOST] and job["purged_visit_states"] == job["visit_states"]:
        return "hosts_purged"
    # Lost pages are tried in each run, so only this run's losses stand.
    good = round_[SUCCEEDED] + round_[HANDLED]
    if run[LOST] > MOST_LOST * (good + round_[FAILED] + run[LOST]):
        return "pages_lost"
    if round_[FAILED] and not good:
        return NOTHING_FETCHED
    if (job[FAILED] or job[UNREACHED]) and not (job[SUCCEEDED] or job[HANDLED]):
        return NOTHING_FETCHED
    return None
