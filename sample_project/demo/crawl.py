"""Run `scrapy crawl broad` on the demo web."""

from __future__ import annotations

import json
import subprocess
import sys
from pathlib import Path

from scrapy.settings import default_settings

from demo.sites import SEEDED_SITES
from demo.web import DemoWeb

PROJECT = Path(__file__).resolve().parent.parent
HOST_REST = 0.25
IP_REST = 0.1

# Scrapy 2.14 has only the older name, which later versions warn about.
_RESOLVER_SETTING = (
    "TWISTED_DNS_RESOLVER" if hasattr(default_settings, "TWISTED_DNS_RESOLVER") else "DNS_RESOLVER"
)
# What the demo changes in the project's settings.
_SETTINGS = {
    # Short waits, so that the demo is quick. Rests rather than a delay: they have no jitter and
    # run from the end of a fetch, so the server's log shows them however busy the machine is.
    "DOWNLOAD_DELAY": 0,
    "VISITSTATE_HOST_REST": HOST_REST,
    "VISITSTATE_IP_CONCURRENCY": 1,
    "VISITSTATE_IP_REST": IP_REST,
    "VISITSTATE_FAILURES": json.dumps(
        {kind: {"wait": 1} for kind in ("dns", "connect", "dropped", "throttled")}
    ),
    "DOWNLOAD_TIMEOUT": 5,
    "LOGSTATS_INTERVAL": 2,
    "CLOSESPIDER_TIMEOUT": 120,
    "TELNETCONSOLE_ENABLED": False,
    "REMOTE_CONTROL_ENABLED": False,
    # A proxy from the environment could not reach these hosts.
    "HTTPPROXY_ENABLED": False,
    _RESOLVER_SETTING: "demo.resolver.DemoResolver",
}


def write_seeds(web: DemoWeb, path: Path) -> None:
    urls = []
    for site in SEEDED_SITES:
        # A dead site has no home page to link to its other pages.
        paths = site.paths if site.trouble == "dead" else ["/"]
        urls += [web.url(site, path) for path in paths]
    path.write_text("\n".join(urls) + "\n", encoding="utf-8")


def run_crawl(web: DemoWeb, *, seeds: Path, items: Path, log: Path, job: Path) -> int:
    """Crawl in a process of its own, and return its exit status."""
    settings = {**_SETTINGS, "JOBDIR": job, "DEMO_ADDRESSES": json.dumps(web.addresses)}
    command = [sys.executable, "-m", "scrapy", "crawl", "broad", "-a", f"seeds={seeds}"]
    command += ["-O", f"{items}:jsonlines"]
    for name, value in settings.items():
        command += ["-s", f"{name}={value}"]
    with log.open("wb") as file:
        return subprocess.run(command, cwd=PROJECT, stderr=file, check=False).returncode


def ask(job: Path, *words: str) -> str:
    command = [sys.executable, "-m", "scrapy", "visitstate", *words, "--jobdir", str(job)]
    return subprocess.check_output(command, cwd=PROJECT, encoding="utf-8").rstrip()
