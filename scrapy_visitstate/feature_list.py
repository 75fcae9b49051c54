"""The features that a crawl has. Nothing else names them but the package's public interface."""

from collections.abc import Callable, Iterator
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

#: They are installed in this order, which is also the order in which they see each request.
FEATURES = (
    "features.crawl_log",
    "features.feeds",
    "features.warc",
    "features.exclusions",
    "features.private_hosts",
    "features.cookies",
    "features.logins",
    "features.spam",
    "features.revisits",
    "features.sitemaps",
    "features.traps",
    "features.links",
    "workers",
    "tasks",
    "spiders",
)


def feature_packages() -> Iterator[ModuleType]:
    return (import_module(f"{__package__}.{name}") for name in FEATURES)


def feature_modules(name: str) -> Iterator[ModuleType]:
    """Yield the module of this name from each feature that has one."""
    for feature in FEATURES:
        if find_spec(path := f"{__package__}.{feature}.{name}") is not None:
            yield import_module(path)


def feature_functions(name: str) -> Iterator[Callable[..., Any]]:
    """Yield the function of this name from each feature's package that has one."""
    return (getattr(each, name) for each in feature_packages() if hasattr(each, name))
