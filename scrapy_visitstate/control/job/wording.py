"""The sentences about a job that the command and the dashboard both show."""

from ...common.text import duration, plural
from ...frontier.shortfall import EXPLANATIONS, FAILURES
from ...frontier.states import Wait
from ...frontier.status.summary import Constraint
from .bottleneck import Bound
from .status import Status


def state_of(status: Status) -> str:
    if status.condition == "unresponsive":
        return f"unresponsive for {duration(status.silence)}"
    if status.state == "running":
        return "paused" if status.is_paused else "running"
    reason = status.finish_reason
    words = f"{status.state} {duration(status.age)} ago"
    if reason in EXPLANATIONS:
        words += f", incomplete: {EXPLANATIONS[reason]} ({reason})"
    elif reason == "finished" and status.frozen:
        words += f", with {plural(status.frozen, 'request')} left in frozen queues"
    elif reason == "finished" and status.queued:
        words += f", with {plural(status.queued, 'request')} left for the next run"
    elif reason:
        words += f": {reason}"
    return words + (", and paused" if status.is_paused else "")


def tone_of(status: Status) -> str:
    """Return one word for the state, by which to colour it."""
    if status.condition == "stopped" and (status.finish_reason in FAILURES or status.frozen):
        return "incomplete"
    return "paused" if status.condition == "running" and status.is_paused else status.condition


def finish_remark(status: Status) -> str:
    """Return the words that go after the time left, or in its place if that is not known."""
    if status.is_paused and status.queued:
        return "not known while it is paused"
    if status.finish_in is None:
        return "not known yet" if status.queued > status.frozen + status.to_be_refused else ""
    when = "" if status.condition == "running" else "after it resumes, "
    return f"{when}for what is queued now"


def without_bottleneck(status: Status) -> str:
    if status.queued > status.frozen + status.to_be_refused:
        return "Not known yet."
    frozen = (
        f"{plural(status.frozen, 'request')} in frozen queues, until scrapy visitstate unfreeze"
    )
    refused = f"{plural(status.to_be_refused, 'request')} to be refused, for a budget or a purge"
    left = [
        text for text, count in ((frozen, status.frozen), (refused, status.to_be_refused)) if count
    ]
    return f"Left are {', and '.join(left)}." if left else "Nothing waits to be fetched."


def cause_of_bound(bound: Bound) -> str:
    if bound.cause == Wait.LEARNED.value and bound.learned:
        return f"{bound.cause}: {bound.learned}"
    return str(Constraint(bound.cause, bound.setting))
