"""Which URLs belong to the seeds' sites."""

import json
import posixpath
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from w3lib.url import safe_url_string

from .plan import Plan

_USUAL_PORTS = {"http": 80, "https": 443}


class _Site(NamedTuple):
    """A host with or without ``www``. Its port is None if that is the scheme's usual one."""

    host: str
    port: int | None


class Sites:
    """A seed stands for the pages of its site that are in and under its folder."""

    def __init__(self, plan: Plan) -> None:
        #: For each site, the folder of each seed that is there or has led there.
        self._folders: defaultdict[_Site, dict[str, str]] = defaultdict(dict)
        for seed in plan.seeds:
            self._place(seed, seed)
        # A run that resumes does not fetch the seeds again, so their redirects are kept.
        self._record = plan.jobdir / "seed-redirects.jsonl" if plan.jobdir else None
        if self._record and self._record.exists():
            for line in self._record.read_text("ascii").split("\n"):
                with suppress(ValueError):  # A crash may have cut a line short.
                    self._place(*json.loads(line))

    def has(self, url: str) -> bool:
        """Whether the URL is on a seed's site, in any folder."""
        return _site_of(url) in self._folders

    def has_page(self, url: str) -> bool:
        """Whether the URL is on a seed's site, and in or under that seed's folder."""
        site = _site_of(url)
        if site is None or site not in self._folders:
            return False
        return _as_folder(urlsplit(url).path).startswith(tuple(self._folders[site].values()))

    def follow(self, seed: str, target: str) -> bool:
        """Take in where a seed redirects, unless that is somebody else's site. Return whether."""
        first, last = _site_of(seed), _site_of(target)
        if first is None or last is None or not _are_related(first.host, last.host):
            return False
        if self._place(seed, target) and self._record:
            with self._record.open("a", encoding="ascii") as file:
                file.write(f"\n{json.dumps([seed, target])}")
        return True

    def _place(self, seed: str, target: str) -> bool:
        """Note the folder that a seed stands for on the target's site. Return whether it is new."""
        site = _site_of(target)
        assert site is not None
        path, reached = urlsplit(seed).path, urlsplit(target).path
        # /docs may prove to be a folder, and / stands for the whole site even if it leads to /en/.
        choices = _as_folder(path), _folder_of(path), _folder_of(reached)
        folder = next(each for each in choices if _folder_of(reached).startswith(each))
        is_new = self._folders[site].get(seed) != folder
        self._folders[site][seed] = folder
        return is_new


def _site_of(url: str) -> _Site | None:
    try:
        parts = urlsplit(url if url.isascii() else safe_url_string(url))
        port = None if parts.port == _USUAL_PORTS[parts.scheme] else parts.port
    except (KeyError, ValueError):
        return None
    return _Site((parts.hostname or "").rstrip(".").removeprefix("www."), port)


def _are_related(host: str, other: str) -> bool:
    """Whether they are the same, or one is a subdomain of the other."""
    short, long = sorted((host, other), key=len)
    return short == long or ("." in short and long.endswith(f".{short}"))


def _folder_of(path: str) -> str:
    return _as_folder(path.rpartition("/")[0])


def _as_folder(path: str) -> str:
    """As a server reads it, so that /docs/../private is not under /docs/."""
    return posixpath.normpath("/" + unquote(path).lstrip("/")).rstrip("/") + "/"
