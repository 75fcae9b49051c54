"""What the benchmark needs to know of a site."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

USER, PASSWORD = "admin", "crawl-pass-1"


class SetupError(Exception):
    """A site cannot be built or served."""


@dataclass(frozen=True)
class RealPage:
    path: str
    #: Matches the whole path and query of each URL that shows the page.
    pattern: str

    @classmethod
    def at(cls, path: str, suffix: str = "") -> RealPage:
        return cls(path, re.escape(path) + suffix)

    @classmethod
    def at_any(cls, paths: list[str]) -> RealPage:
        return cls(paths[0], "|".join(map(re.escape, paths)))

    def is_at(self, path: str) -> bool:
        return re.fullmatch(self.pattern, path) is not None


@dataclass(frozen=True)
class Site:
    #: Fills an empty folder.
    build: Callable[[Path], list[RealPage]]
    #: Serves that folder on a port. Its links must follow the Host header, as crawls use a relay.
    serve: Callable[[Path, int], AbstractContextManager[object]]
    debian_packages: tuple[str, ...] = ()
    start: str = "/"
    #: Whether `start` is a form of Django's, at which the spider logs in.
    logs_in: bool = False
