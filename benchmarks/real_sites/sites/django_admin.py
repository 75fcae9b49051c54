"""Django's admin over 158 commits, with filters. The real pages are the commits' forms."""

from __future__ import annotations

import json
from pathlib import Path

from benchmarks.real_sites.content import commits
from benchmarks.real_sites.programs import DjangoProject, install_python
from benchmarks.real_sites.site import PASSWORD, USER, RealPage, Site

PROJECT = DjangoProject("log")


def build(folder: Path) -> list[RealPage]:
    install_python(folder, "django~=5.2.0")
    rows = [(commit.time, commit.subject) for commit in commits()]
    paths = PROJECT.fill(folder, json.dumps({"user": USER, "password": PASSWORD, "commits": rows}))
    # A link from a filtered list carries the filter along.
    return [RealPage.at(path, r"(\?.*)?") for path in paths]


SITE = Site(build, PROJECT.serve, start="/admin/login/?next=/admin/", logs_in=True)
