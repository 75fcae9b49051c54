"""Keeps the URLs that match a job's standing rules from being fetched."""

from ...engine.runtime import Runtime
from ...frontier.status.queries import CrawlQueries
from . import orders  # noqa: F401 (an order must be known by its name)
from .enforcer import Enforcer
from .rules import name_the_rule


def install(runtime: Runtime) -> None:
    runtime.add(Enforcer(runtime))
    install_in_queries(runtime.executor.queries)


def install_in_queries(queries: CrawlQueries) -> None:
    queries.amendments.append(name_the_rule)
