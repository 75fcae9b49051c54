"""The one word for how a visit state is doing, which the command and the dashboard both show."""

from ..hosts.visit_state import VisitState
from ..states import QueueState

#: The worst first. A host is counted under the worst that any of its origins has.
TROUBLES = "purged", "frozen", "banned", "broken", "failing"
CONDITIONS = "busy", "ready", "snoozed", "inactive", "empty", "finished", "over budget", *TROUBLES


def condition_of(visit: VisitState, state: QueueState, *, has_requests: bool) -> str:
    health, host = visit.health, visit.host
    has_trouble = visit.purged, visit.orders.frozen, health.banned, health.broken, health.failing
    for trouble, has_it in zip(TROUBLES, has_trouble, strict=True):
        if has_it:
            return trouble
    if has_requests and 0 < host.budget.pages <= host.pages:
        return "over budget"
    return "finished" if state is QueueState.DISCARDED else state.value
