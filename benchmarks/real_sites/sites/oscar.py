"""A django-oscar shop that sells 150 pages of git's manual. The real pages are the products."""

from __future__ import annotations

import json
from pathlib import Path

from benchmarks.real_sites.content import articles
from benchmarks.real_sites.programs import DjangoProject, install_python
from benchmarks.real_sites.site import RealPage, Site

PROJECT = DjangoProject("shop")


def build(folder: Path) -> list[RealPage]:
    install_python(folder, "django~=5.2.0", "django-oscar[sorl-thumbnail]==4.2.1", "whoosh==2.7.4")
    products = {article.name: article.paragraphs for article in articles(150, step=1)}
    paths = PROJECT.fill(folder, json.dumps({"products": products}))
    PROJECT.manage(folder, "rebuild_index", "--noinput")
    return [RealPage.at(path) for path in paths]


SITE = Site(build, PROJECT.serve, ("git-doc",))
