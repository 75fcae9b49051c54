"""A django-machina forum with a topic for each of 120 pages of git's manual.

The real pages are the topics, and the further pages of the long ones.
"""

from __future__ import annotations

import json
from pathlib import Path

from benchmarks.real_sites.content import articles, commits
from benchmarks.real_sites.programs import DjangoProject, install_python
from benchmarks.real_sites.site import RealPage, Site

PROJECT = DjangoProject("board")


def build(folder: Path) -> list[RealPage]:
    install_python(folder, "django~=5.2.0", "django-machina==1.3.1")
    topics = {article.name: article.paragraphs for article in articles(120, step=1)}
    subjects = [commit.subject for commit in commits()]
    for number, name in enumerate([*topics][::24]):
        topics[name] += subjects[number::5]
    # Each line has the URLs of one page: by its number, and by each of its posts.
    pages = [line.split() for line in PROJECT.fill(folder, json.dumps({"topics": topics}))]
    return [RealPage.at_any(paths) for paths in pages]


SITE = Site(build, PROJECT.serve, ("git-doc",))
