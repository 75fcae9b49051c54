"""``scrapy visitstate links`` beside LinkChecker and lychee, on a folder of pages.

python -m benchmarks.links --site /usr/share/doc/python3/html

That folder is from Debian's python3-doc. "ours" and "linkchecker" crawl it as nginx serves it, and
"ours-folder" and "lychee" read its files. Links to other sites are left out on all sides. The
programs linkchecker and lychee must be on PATH, unless --sides leaves them out.
"""

from __future__ import annotations

import argparse
import csv
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import unquote, urljoin

from tests.support.nginx import nginx

#: Each broken link, as its page and its target.
Pairs = set[tuple[str, str]]
#: The side of ours with which each of the others is compared.
RIVALS = {"linkchecker": "ours", "lychee": "ours-folder"}


def ours(seed: str) -> Pairs:
    text = _run(sys.executable, "-m", "scrapy", "visitstate", "links", "--offline", "--json", seed)
    return {
        (row["page"], row["url"] + "".join(row["link"].partition("#")[1:]))
        for row in json.loads(text)["broken"]
    }


def linkchecker(url: str) -> Pairs:
    """At its fastest: with no limit on its rate, and without its check of fragments."""
    with tempfile.NamedTemporaryFile("w") as config:
        Path(config.name).chmod(0o644)  # It gives up root's rights.
        print("[checking]\nmaxrequestspersecond=100000", file=config, flush=True)
        options = f"--config={config.name}", "--no-status", "--no-warnings", "--output=csv"
        text = _run("linkchecker", *options, url)
    lines = (line for line in text.splitlines() if not line.startswith("#"))
    return {
        (row["parentname"].partition("#")[0], urljoin(row["parentname"], row["urlname"]))
        for row in csv.DictReader(lines, delimiter=";")
        if row["valid"] == "False"
    }


def lychee(folder: str) -> Pairs:
    options = "--offline", "--include-fragments", "--no-progress", "--format=json"
    text = _run("lychee", *options, f"--root-dir={folder}", f"{folder}/**/*.html")
    return {
        (page, unquote(error["url"]).removeprefix("file://"))
        for page, errors in json.loads(text)["error_map"].items()
        for error in errors
    }


def _run(*words: str) -> str:
    return subprocess.run(words, stdout=subprocess.PIPE, text=True, check=False).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--site", type=Path, default=Path("/usr/share/doc/python3/html"))
    parser.add_argument("--sides", default="ours,linkchecker,ours-folder,lychee")
    parser.add_argument("--rounds", type=int, default=1)
    job = parser.parse_args()
    names, folder = job.sides.split(","), str(job.site.resolve())
    times: dict[str, list[float]] = {name: [] for name in names}
    pairs: dict[str, Pairs] = {}
    types = "types { text/html html; text/css css; } default_type application/octet-stream;"
    # Without this header, LinkChecker keeps to ten requests a second.
    server = f"location / {{ root {folder}; {types} add_header LinkChecker on always; }}"
    with nginx(server=server) as site:
        url = f"http://127.0.0.1:{site.port}/index.html"
        sides = {
            "ours": (ours, url),
            "linkchecker": (linkchecker, url),
            "ours-folder": (ours, folder),
            "lychee": (lychee, folder),
        }
        for name in names * job.rounds:
            check, seed = sides[name]
            began = time.monotonic()
            pairs[name] = check(seed)
            times[name].append(time.monotonic() - began)
    figures: dict[str, dict[str, object]] = {}
    for name, found in pairs.items():
        figures[name] = {"seconds": round(statistics.median(times[name]), 1), "pairs": len(found)}
        if (own := pairs.get(RIVALS.get(name, ""))) is not None:
            figures[name] |= {"only_theirs": sorted(found - own), "only_ours": len(own - found)}
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
