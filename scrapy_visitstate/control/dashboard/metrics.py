"""A job's status in Prometheus's format. No label names a host, so the series are bounded."""

from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ...frontier.outcomes import FAILED, LOGGED, RULED_OUT
from ...frontier.status.live import CONDITIONS
from ..job.status import Status

CONTENT_TYPE = "text/plain; version=0.0.4"
_LABELLED = {
    "state": ("running", "unresponsive", "stopped", "crashed"),
    "workers": ("busy", "idle", "silent", "gone"),
}


def render(status: Status) -> bytes:
    return generate_latest(_StatusCollector(status))


@dataclass
class _StatusCollector(Collector):
    _status: Status

    def collect(self) -> Iterator[Metric]:
        status = self._status
        states = {name: name == status.condition for name in _LABELLED["state"]}
        yield _gauges("state", "1 for the state that the crawl is in", "state", states)
        yield GaugeMetricFamily("visitstate_paused", "1 while it is paused", status.is_paused)
        requests = {
            "queued": status.queued - status.frozen,
            "frozen": status.frozen,
            "under_way": status.under_way,
            "not_due": status.dormant,
        }
        yield _gauges("requests", "Requests that have not ended", "state", requests)
        hosts = {name: status.conditions.get(name, 0) for name in CONDITIONS}
        yield _gauges("hosts", "Hosts, by how they are doing", "condition", hosts)
        workers = {n: sum(w.state == n for w in status.workers) for n in _LABELLED["workers"]}
        yield _gauges("workers", "The workers of a shared crawl", "state", workers)

        outcomes = CounterMetricFamily(
            "visitstate_outcomes", "Attempts and refusals", labels=["outcome", "failed"]
        )
        for outcome in LOGGED:
            labels = outcome.value, str(outcome in FAILED and outcome not in RULED_OUT).lower()
            outcomes.add_metric(labels, status.attempts.get(outcome.value, 0))
        yield outcomes
        if status.finish_in is not None:
            text = "The crawling that the queued requests need"
            yield GaugeMetricFamily("visitstate_time_left_seconds", text, status.finish_in)


def _gauges(name: str, text: str, label: str, values: dict[str, int] | dict[str, bool]) -> Metric:
    family = GaugeMetricFamily(f"visitstate_{name}", text, labels=[label])
    for value, number in values.items():
        family.add_metric([value], number)
    return family
