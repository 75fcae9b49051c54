"""Says in the status and in the report which sites are held by their logins."""

from typing import Any

from ...common.origins import Target
from ...common.text import plural
from ...control.job.editor import at_once, each
from ...control.job.job import Job
from ...control.job.status import ReportPart, StatusPart
from ...frontier.states import LOGIN_FAILURE
from ...frontier.tables import ReadOnlyTable
from .tables import SESSIONS, STOPPED


def status_part(job: Job) -> StatusPart:
    held = _held_sites(job, None)
    text = ""
    if held:
        first = held[0]
        text = f"{first['origin']} is held by its login, which has failed: {first['cause']}"
    if len(held) > 1:
        text += f". The same goes for {plural(len(held) - 1, 'other site')}"
    return StatusPart("Logins", text, {"failed_logins": held})


def report_part(job: Job, host: str | None, limit: int) -> ReportPart:
    held = _held_sites(job, host)
    shown = held[: limit or None]
    rows = [tuple(site.values()) for site in shown]
    title, headings = "Sites held by their logins", ("Origin", "Queued", "Cause")
    return ReportPart("failed_logins", shown, title, headings, rows, len(shown) < len(held))


def _held_sites(job: Job, host: str | None) -> list[dict[str, Any]]:
    rows = each(ReadOnlyTable(job.archive, SESSIONS).items(at_once))
    names = {name for name, row in rows if row["has_failed"]}
    names |= {name for name, _ in each(ReadOnlyTable(job.archive, STOPPED).items(at_once))}
    return [
        {"origin": queue.origin, "queued": queue.queued, "cause": cause}
        for name in sorted(names)
        if host in (None, name)
        for queue in job.listed(Target(name))
        if (cause := queue.reason.removeprefix(LOGIN_FAILURE)) != queue.reason
    ]
