"""Datasette: a table of 158 commits, in pages of 25. The real pages are its rows'."""

from __future__ import annotations

import sqlite3
from contextlib import AbstractContextManager, closing
from pathlib import Path

from benchmarks.real_sites.content import commits
from benchmarks.real_sites.programs import daemon, install_python, python_of
from benchmarks.real_sites.site import RealPage, Site


def build(folder: Path) -> list[RealPage]:
    install_python(folder, "datasette==0.65.5")
    rows = [
        (number, each.id[:7], each.author, each.time[:10], each.subject.split()[0], each.subject)
        for number, each in enumerate(commits(), 1)
    ]
    with closing(sqlite3.connect(folder / "git.db")) as database, database:
        database.execute(
            "create table commits(id integer primary key, hash, author, day, verb, subject)"
        )
        database.executemany("insert into commits values(?, ?, ?, ?, ?, ?)", rows)
    return [RealPage.at(f"/git/commits/{number}") for number, *_ in rows]


def serve(folder: Path, port: int) -> AbstractContextManager[None]:
    options = "--host=127.0.0.1", f"--port={port}", "--setting", "default_page_size", "25"
    command = python_of(folder), "-m", "datasette", "git.db", *options
    return daemon(*command, cwd=folder, address=port, PYTHONPATH="")


SITE = Site(build, serve)
