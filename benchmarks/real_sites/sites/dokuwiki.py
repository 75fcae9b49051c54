"""DokuWiki: 40 articles with 2 revisions each, in 4 namespaces.

With orphans, half of them are in an archive that only the wiki's own index leads to.
"""

from __future__ import annotations

import json
import re
import shutil
from collections import defaultdict
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from benchmarks.real_sites.content import articles
from benchmarks.real_sites.programs import PHP, php_server, run
from benchmarks.real_sites.site import RealPage, Site

PACKAGES = "dokuwiki", "php-cli", "php-xml", "php-mbstring", "git-doc"
SETTINGS = """<?php
$conf['title'] = 'Git wiki';
$conf['savedir'] = dirname(__DIR__) . '/data';
$conf['useacl'] = 1;
$conf['superuser'] = '@admin';
$conf['indexdelay'] = 0;
$conf['updatecheck'] = 0;
$conf['dnslookups'] = 0;
"""
FILL = """
define('DOKU_INC', getcwd() . '/www/');
define('NOSESSION', 1);
require DOKU_INC . 'inc/init.php';
$pages = json_decode(file_get_contents('content.json'), true);
foreach ($pages as $id => $text) saveWikiText($id, substr($text, 0, strlen($text) >> 1), 'draft');
sleep(2);  // A revision is named after its second.
foreach ($pages as $id => $text) saveWikiText($id, $text, 'finish');
"""


def install(folder: Path) -> None:
    """Copy Debian's wiki, so that the system's own stays as it is."""
    shutil.copytree("/usr/share/dokuwiki", folder / "www")
    shutil.copytree("/etc/dokuwiki", folder / "conf")
    shutil.copytree("/var/lib/dokuwiki/data", folder / "data")
    shutil.rmtree(folder / "data/pages")
    (folder / "data/pages").mkdir()
    preload = folder / "www/inc/preload.php"
    preload.write_text(preload.read_text().replace("/etc/dokuwiki/", f"{folder}/conf/"))
    (folder / "conf/local.php").write_text(SETTINGS)
    (folder / "conf/acl.auth.php").write_text("*\t@ALL\t1\n*\t@user\t8\n")
    (folder / "conf/users.auth.php").write_text("")


def build(folder: Path, orphans: int = 0) -> list[RealPage]:
    install(folder)
    texts: dict[str, str] = {}
    lists: dict[str, str] = defaultdict(str)
    for number, article in enumerate(articles(40)):
        namespace = f"part{number % 4}"
        if number >= 40 - orphans:
            namespace = f"archive:{namespace}"
        else:
            lists[namespace] += f"  * [[{namespace}:{article.name}]]\n"
        texts[f"{namespace}:{article.name}"] = f"====== {article.name} ======\n{article.text}"
    menus = {f"{namespace}:start": links for namespace, links in lists.items()}
    menus["start"] = "====== Start ======\n" + "".join(f"  * [[{n}:start|{n}]]\n" for n in lists)
    (folder / "content.json").write_text(json.dumps(texts | menus, sort_keys=True))
    run(*PHP, "-r", FILL, cwd=folder)
    run(*PHP, "www/bin/indexer.php", "-q", cwd=folder)
    return [*map(real_page, texts)]


def real_page(name: str) -> RealPage:
    path = f"/doku.php?id={name}"
    return RealPage(path, re.escape(path).replace(":", "(:|%3A)") + "(&do=(show)?|&rev=0?)*")


def serve(folder: Path, port: int) -> AbstractContextManager[None]:
    return php_server(folder, port, folder / "www")


SITE = Site(build, serve, PACKAGES)
WITH_ORPHANS = Site(partial(build, orphans=20), serve, PACKAGES)
