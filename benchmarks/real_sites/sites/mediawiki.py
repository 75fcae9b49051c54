"""MediaWiki on SQLite: 40 articles with 2 revisions each, in 4 categories."""

from __future__ import annotations

import re
import time
from contextlib import AbstractContextManager
from pathlib import Path

from benchmarks.real_sites.content import articles
from benchmarks.real_sites.programs import PHP, php_server, run
from benchmarks.real_sites.site import PASSWORD, USER, RealPage, Site

PACKAGES = "mediawiki", "php-cli", "php-sqlite3", "php-intl", "php-xml", "php-mbstring", "git-doc"
PROGRAM = Path("/usr/share/mediawiki")
SETTINGS = """
$wgServer = 'http://' . ($_SERVER['HTTP_HOST'] ?? '127.0.0.1');
$wgCacheDirectory = __DIR__ . '/cache';
$wgJobRunRate = 0;
$wgPingback = false;
"""


def install(folder: Path) -> None:
    options = {
        "dbtype": "sqlite",
        "dbpath": folder / "db",
        "confpath": folder,
        "server": "http://127.0.0.1",
        "scriptpath": "",
        "skins": "Vector",
        "pass": PASSWORD,
    }
    flags = [part for name, value in options.items() for part in (f"--{name}", value)]
    run(*PHP, PROGRAM / "maintenance/install.php", *flags, "GitWiki", USER)
    with (folder / "LocalSettings.php").open("a") as settings:
        settings.write(SETTINGS)


def maintain(folder: Path, script: str, *arguments: str | Path) -> None:
    settings = str(folder / "LocalSettings.php")
    run(*PHP, PROGRAM / "maintenance" / script, *arguments, MW_CONFIG_FILE=settings)


def save(folder: Path, texts: dict[str, str], summary: str) -> None:
    for title, text in texts.items():
        (folder / "texts" / f"{title}.txt").write_text(text, encoding="utf-8")
    files = sorted((folder / "texts").iterdir())
    maintain(
        folder, "importTextFiles.php", "--overwrite", "--rc", "-u", USER, "-s", summary, *files
    )


def build(folder: Path) -> list[RealPage]:
    for name in ("db", "cache", "texts"):
        (folder / name).mkdir()
    install(folder)
    titled = {article.name.capitalize(): article.paragraphs for article in articles(40)}
    texts = {f"Category:Part_{part}": f"Commands, part {part}.\n" for part in range(4)}
    texts["Main_Page"] = "".join(f"* [[:Category:Part {part}]]\n" for part in range(4))
    for summary, length in (("draft", 2), ("finish", None)):
        for number, (title, paragraphs) in enumerate(titled.items()):
            texts[title] = "\n\n".join(paragraphs[:length]) + f"\n[[Category:Part {number % 4}]]\n"
        save(folder, texts, summary)
        time.sleep(1)  # Revisions are ordered by their second.
    maintain(folder, "runJobs.php")
    return [
        RealPage(
            f"/index.php/{title}", rf"/index\.php(/|\?title=){re.escape(title)}(&redirect=no)?"
        )
        for title in titled
    ]


def serve(folder: Path, port: int) -> AbstractContextManager[None]:
    return php_server(folder, port, PROGRAM, MW_CONFIG_FILE=str(folder / "LocalSettings.php"))


SITE = Site(build, serve, PACKAGES)
