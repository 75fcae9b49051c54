"""A host's limits, and where each comes from."""

from dataclasses import dataclass

from ...frontier.hosts.record import HostRecord
from ...frontier.states import Wait
from ...frontier.status.snapshots import QueueSnapshot
from ...frontier.status.summary import HOST_OPTIONS, SettingHints
from ...frontier.store import DOMAIN_PAGES
from .job import Job


@dataclass(frozen=True, slots=True)
class HostLimit:
    name: str
    value: str
    source: str | None


def limits_of(job: Job, queue: QueueSnapshot) -> list[HostLimit]:
    saved = job.host_record(queue.host)
    pace, budget, found = saved.display.pace, saved.display.budget, []

    def add(name: str, value: str, wait: Wait) -> None:
        found.append(HostLimit(name, value, source_of(job, saved, queue, wait)))

    if pace is not None:
        add("Delay", f"{pace.delay:g} s", Wait.HOST_DELAY)
        add("Concurrency", str(pace.concurrency), Wait.HOST_CONCURRENCY)
        if pace.rest > pace.crawl_delay:
            add("Rest", f"{pace.rest:g} s", Wait.HOST_REST)
        if pace.crawl_delay:
            found.append(HostLimit("Crawl-delay", f"{pace.crawl_delay:g} s", "robots.txt"))
    if queue.learned:
        found.append(HostLimit("Learned pace", queue.learned, "the site's refusals"))
    if budget.pages:
        is_own = hints_of(job).overrides(queue.host, "max_pages")
        source = "VISITSTATE_HOSTS" if is_own else "VISITSTATE_MAX_PAGES_PER_HOST"
        found.append(HostLimit("Budget", f"{saved.pages:,} of {budget.pages:,} pages", source))
    if (left := domain_pages_left(job, saved)) is not None:
        is_own = hints_of(job).overrides(queue.host, "max_domain_pages")
        source = "VISITSTATE_HOSTS" if is_own else "VISITSTATE_MAX_PAGES_PER_DOMAIN"
        spent = f"{budget.domain_pages - left:,} of {budget.domain_pages:,} pages"
        found.append(HostLimit(f"Budget of {budget.domain}", spent, source))
    return found


def source_of(job: Job, saved: HostRecord, queue: QueueSnapshot, wait: Wait) -> str | None:
    """Name the setting or the order behind a wait of this host."""
    overrides, option = saved.overrides, HOST_OPTIONS.get(wait)
    if option in overrides and overrides["run"] == job.meta["run"]:
        return f"set_{option}()"
    if option in saved.kept_limits:
        return "scrapy visitstate limit"
    return hints_of(job).setting(wait, queue.host, queue.address)


def hints_of(job: Job) -> SettingHints:
    return SettingHints(**job.setup.get("levers", {}))


def domain_pages_left(job: Job, saved: HostRecord) -> int | None:
    if not (budget := saved.display.budget).domain_pages:
        return None
    return max(0, budget.domain_pages - int(job.archive.read_row(DOMAIN_PAGES, budget.domain) or 0))
