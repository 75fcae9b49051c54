"""Real text for the sites: git's manual, and this project's first commits."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from benchmarks.real_sites.programs import HERE, run

#: From Debian's git-doc.
MANUAL = Path("/usr/share/doc/git-doc")
#: Fixed, so that the sites do not grow with the project. It is the 158th commit.
LAST_COMMIT = "dac545dcff577bba6046e8dc507a38bc09971604"
REPOSITORY = HERE.parent.parent

# Addresses, and whatever a wiki would take for markup.
_NOT_PROSE = re.compile(r"\S+://\S*|\S+@\S+|linkgit:|--+|//|[][<>{}|=*_`'~^#\\]")


class Article(NamedTuple):
    name: str
    paragraphs: list[str]

    @property
    def text(self) -> str:
        return "\n\n".join(self.paragraphs) + "\n"


class Commit(NamedTuple):
    id: str
    author: str
    time: str
    subject: str


def articles(count: int, step: int = 3) -> list[Article]:
    """The first paragraphs of every `step`th page of the manual."""
    sources = sorted(file for file in MANUAL.glob("git-*") if file.suffix in (".txt", ".adoc"))
    return [_article(file) for file in sources[::step][:count]]


def _article(file: Path) -> Article:
    source = file.read_text(encoding="utf-8")
    description = source.partition("DESCRIPTION\n-----------")[2] or source
    blocks = (block.split() for block in _NOT_PROSE.sub(" ", description).split("\n\n"))
    return Article(file.stem, [" ".join(words) for words in blocks if len(words) > 8][:8])


def commits() -> list[Commit]:
    """Newest first."""
    log = run("git", "log", "--format=%H%x09%an%x09%aI%x09%s", LAST_COMMIT, cwd=REPOSITORY)
    return [Commit(*line.split("\t", 3)) for line in log.splitlines()]
