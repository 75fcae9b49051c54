"""cgit over this project's first 158 commits.

The real pages are the commits, and the files of the last one, but for those whose extensions
LinkExtractor ignores.
"""

from __future__ import annotations

import re
import subprocess
from collections import defaultdict
from contextlib import AbstractContextManager
from pathlib import Path
from urllib.parse import quote, unquote

from scrapy.linkextractors import IGNORED_EXTENSIONS

from benchmarks.real_sites.content import LAST_COMMIT, REPOSITORY, commits
from benchmarks.real_sites.programs import Handler, run, thread_server
from benchmarks.real_sites.site import RealPage, Site

PROGRAM = "/usr/lib/cgit/cgit.cgi"
SETTINGS = """\
virtual-root=/
enable-http-clone=0
enable-index-links=1
enable-log-filecount=1
enable-log-linecount=1
max-stats=year
repo.url=project
repo.desc=A scheduler for Scrapy
repo.path={repository}
"""


def files_at(repository: Path, commit: str) -> list[tuple[str, str]]:
    """The id of each file's content, and its path."""
    lines = run("git", "ls-tree", "-rz", commit, cwd=repository).split("\0")[:-1]
    return [tuple(line.split(maxsplit=3)[2:]) for line in lines]


def build(folder: Path) -> list[RealPage]:
    repository = folder / "project.git"
    run("git", "init", "--bare", "--initial-branch=main", repository)
    run("git", "push", "--no-verify", repository, f"{LAST_COMMIT}:refs/heads/main", cwd=REPOSITORY)
    (folder / "cgitrc").write_text(SETTINGS.format(repository=repository))
    pages = []
    found_in = defaultdict(list)
    for commit in commits():
        query = rf"\?(h=main&)?id={commit.id}"
        if commit.id == LAST_COMMIT:
            query = rf"({query}|\?h=main)?"
        pages.append(RealPage(f"/project/commit/?id={commit.id}", f"/project/commit/{query}"))
        for file in files_at(repository, commit.id):
            found_in[file].append(commit.id)
    ignored = tuple(f".{extension}" for extension in IGNORED_EXTENSIONS)
    for content, name in files_at(repository, LAST_COMMIT):
        if not name.lower().endswith(ignored):
            # Any commit that has the same content shows the file.
            query = rf"(\?h=main|\?(h=main&)?id=({'|'.join(found_in[content, name])}))?"
            path = f"/project/tree/{quote(name)}"
            pages.append(RealPage(path, re.escape(path) + query))
    return pages


def serve(folder: Path, port: int) -> AbstractContextManager[int]:
    class Gateway(Handler):
        def do_GET(self) -> None:
            path, _, query = self.path.partition("?")
            variables = {
                "CGIT_CONFIG": str(folder / "cgitrc"),
                "HTTP_HOST": self.headers.get("Host", ""),
                "PATH_INFO": unquote(path),
                "QUERY_STRING": query,
                "REQUEST_METHOD": "GET",
            }
            output = subprocess.run(PROGRAM, env=variables, capture_output=True, check=False).stdout
            head, _, body = output.partition(b"\n\n")
            headers = dict(line.split(": ", 1) for line in head.decode("latin-1").splitlines())
            status = int(headers.pop("Status", "200" if headers else "500")[:3])
            self.answer(status, [*headers.items()], body)

        do_HEAD = do_GET

    return thread_server(Gateway, port)


SITE = Site(build, serve, ("cgit",))
