"""Each guide, done as it is written: its examples run in their order, in a new project.

The first line of a Python example names its file. Settings are added to the project's, and are
tried in a crawl. A spider that no command of the guide runs is run by itself.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from urllib.parse import parse_qs

import pytest

from tests.support.behaviours import redirect, respond, robots, status
from tests.support.runner import TIMEOUT
from tests.test_docs import DOCS, ROOT, read

#: What each guide's commands must print, or write to files in the project.
EXPECTED = {
    "index": ["The scrapy-visitstate frontier is on"],
    "moving": ["In this run, ", "robots.txt disallows"],
    "pace": ["/products/1"],
    "failures": ["/products/1"],
    "jobs": ["stopped", "The job is empty"],
    "why": [
        "failed 3 times with HTTP 500, and was given up",
        "Queued 1 request again",
        "/3 was fetched",
    ],
    "steering": ["no longer paused", "a delay of 2 s", "visitstate_state{", '"queued":'],
    "scope": ["fetched, ", "Excluded */calendar/*", "Undid"],
    "logins": ["/orders/1"],
    "revisits": ["Recurring pages: 0 new, 0 changed", '"is_new": true'],
    "tasks": ['"pages": ', '"contact": "http', "/missing,"],
    "scaling": ["Workers   2", "Dropped"],
    "no-code": ["Saved ", "0 new, 0 changed, 0 gone"],
    "link-checking": ["Broken on"],
    "warc": ["Replaying"],
}
#: The tutorial has a test of its own, and the others are not for users.
OTHERS = {"tutorial", "changelog", "performance", "architecture", "development"}
#: These blocks show output, or are for Sphinx. Those in YAML have a test of their own.
NOT_RUN = "text", "yaml", "{"

PROJECT = """
ROBOTSTXT_OBEY = True
LOG_LEVEL = "INFO"
DOWNLOAD_DELAY = 0
VISITSTATE_FAILURES = {"server": {"wait": 0.01}}
TELNETCONSOLE_ENABLED = REMOTE_CONTROL_ENABLED = False
SCHEDULER = "scrapy_visitstate.Scheduler"
"""
SPIDER = """
from scrapy import Spider

class Shop(Spider):
    name = "shop"
    start_urls = ["https://shop.example/"]

    def parse(self, response):
        yield {"url": response.url}
        yield from response.follow_all(css="a")
"""
#: Reads a page of the dashboard, and ends it.
DASHBOARD = """
rm -f address; scrapy visitstate dashboard --port 0 --json > address &
until [ -s address ]; do sleep 0.1; done
python - <<'END'
import json, os, urllib.request
told = json.load(open("address"))
token = os.environ.get("SCRAPY_VISITSTATE_METRICS_TOKEN", told["token"])
url = told["url"].replace("?token=" + told["token"], "metrics?token=" + token)
print(urllib.request.urlopen(url).read())
END
kill $!
"""


def html(text):
    return respond(f"<html><main>{text}</main></html>", headers={"Content-Type": "text/html"})


def plant_shop(web):
    def login(exchange):
        if parse_qs(exchange.visit.body.decode()).get("password") == ["secret"]:
            return respond(status=302, headers={"Location": "/orders", "Set-Cookie": "s=1"})
        fields = "<input name=token value=t type=hidden><input name=user>"
        return html(f"<form method=post>{fields}<input name=password type=password></form>")

    def orders(exchange):
        if "s=1" not in exchange.visit.headers.get("cookie", ""):
            return redirect("/login")
        return html('<p id="account-menu">Ann</p><a class="order" href="/orders/1">1</a>')

    paths = "/products/1", "/products/2", "/contact", "/missing", "/broken", "/private"
    routes = {path: html(f"<p>This is the page {path} of the shop.</p>") for path in paths}
    routes |= {"/": html("".join(f'<a href="{path}">{path}</a>' for path in paths))}
    routes |= {"/missing": status(404), "/broken": status(500), "/products/3": html("Three")}
    routes |= {"/robots.txt": robots("Disallow: /private"), "/login": login}
    routes |= {"/orders": orders, "/orders/1": orders}
    return web.site("127.0.0.1", routes, default=status(404), address="127.0.0.1")


def blocks_of(text):
    return re.findall(r"^```(\S+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def write(path, text, mode=">"):
    return f"cat {mode} {path} <<'END'\n{text}END"


def script_of(text):
    lines = ["set -e", "scrapy startproject shop . > /dev/null"]
    lines += [write("shop/settings.py", PROJECT, ">>"), write("shop/spiders/shop.py", SPIDER)]
    lines += ["mkdir -p _build/html; echo '<a href=#top>top</a>' > _build/html/index.html"]
    for number, (language, code) in enumerate(blocks_of(text)):
        apart = f"-s JOBDIR= -s VISITSTATE_STORE=None -o example-{number}.jsonl"
        if language == "python":
            path = re.match(r"# (\S+\.py)\n", code)[1]
            lines.append(write(f"shop/{path}", code, ">>" if path == "settings.py" else ">"))
            name = re.search(r'^    name = "(\w+)"', code, re.MULTILINE)
            if path == "settings.py" or (name and f"crawl {name[1]} -a" not in text):
                lines.append(f"scrapy crawl {name[1] if name else 'shop'} {apart}")
                lines.append(f"[ -s example-{number}.jsonl ]")
        elif language in ("shell", "ini"):  # A crontab, and a unit of systemd.
            command = re.search(r"scrapy crawl .*", code)[0]
            lines.append(command.replace("\\%", "%").replace("%%", "%"))
        elif language == "console":
            lines += re.findall(r"^\$ (.*)", code, re.MULTILINE)
        elif not language.startswith(NOT_RUN):
            assert language == "sh"
            commands = code.replace("scrapy visitstate dashboard\n", DASHBOARD)
            # The shop has a broken link, for which that command exits with 1.
            lines.append(re.sub(r"(visitstate links https\S+).*", r"\1 || [ $? = 1 ]", commands))
    return "\n".join(lines)


def test_every_guide_is_run_and_the_reference_has_no_example():
    assert {page.stem for page in DOCS.glob("*.md")} == EXPECTED.keys() | OTHERS
    for page in DOCS.glob("reference/*.md"):
        assert all(language.startswith(("text", "{")) for language, _ in blocks_of(read(page)))


@pytest.mark.slow
@pytest.mark.parametrize("guide", EXPECTED)
def test_guide(web, tmp_path, request, guide):
    site = plant_shop(web)
    script = script_of(read(DOCS / f"{guide}.md"))
    script = re.sub(r"https://(shop\.example|example\.org)", site.origin, script)
    script = script.replace("shop.example", site.name)
    if guide == "scaling":
        database = request.getfixturevalue("postgres").url
        script = script.replace("postgresql://crawler@db.example/crawls", database)
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT),
        "SHOP_PASSWORD": "secret",
        "TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS": "",
        "TLDEXTRACT_CACHE": str(tmp_path / "suffixes"),
        "no_proxy": "*",
    }
    (project := tmp_path / "project").mkdir()
    with (project / "output").open("w", encoding="utf-8") as file:
        shell = subprocess.Popen(
            ["bash", "-x", "-c", script],
            cwd=project,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
        try:
            code = shell.wait(2 * TIMEOUT)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)

    output = read(project / "output")
    assert code == 0, output[-3000:]
    assert "Traceback" not in output
    files = [*project.glob("*.jsonl"), *project.glob("*.csv")]
    said = "\n".join([output, *map(read, files)])
    assert [words for words in EXPECTED[guide] if words not in said] == []
    for path in project.glob("*.jsonl"):
        assert all(json.loads(line) for line in read(path).splitlines())


SUCCESSES = 'visitstate_outcomes_total{outcome="succeeded",failed="false"}'
FAILURES = 'visitstate_outcomes_total{outcome="given_up",failed="true"}'
#: For each alert, the series of a crawl that it is to fire for, with a sample each minute.
TROUBLES = {
    "CrawlStalled": {SUCCESSES: "9x60", FAILURES: "9x60"},
    "CrawlFailing": {FAILURES: "0+30x60"},
    "CrawlBanned": {'visitstate_hosts{condition="banned"}': "1x60"},
}
HEALTHY = {
    'visitstate_requests{state="queued"}': "50x60",
    SUCCESSES: "0+100x60",
    FAILURES: "0+1x60",
    'visitstate_hosts{condition="banned"}': "0x60",
    "visitstate_paused": "0x60",
}


@pytest.mark.slow
def test_prometheus_takes_the_examples_and_each_alert_fires_for_its_trouble(tmp_path):
    if not shutil.which("promtool"):
        (pytest.fail if os.environ.get("REQUIRE_SERVERS") else pytest.skip)("No promtool")
    blocks = blocks_of(read(DOCS / "steering.md"))
    config, rules = (code for language, code in blocks if language == "yaml")
    tests = []
    for trouble in (None, *TROUBLES):
        series = HEALTHY | TROUBLES.get(trouble, {})
        firing = [{"labels": f'{{alertname="{trouble}"}}', "value": 1}] if trouble else []
        question = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})'}
        tests.append(
            {
                "interval": "1m",
                "input_series": [{"series": s, "values": v} for s, v in series.items()],
                "promql_expr_test": [question | {"eval_time": "50m", "exp_samples": firing}],
            }
        )
    files = {
        "metrics-token": "token",
        "config.yml": config.replace("/etc/prometheus/", ""),
        "rules.yml": rules,
        "tests.yml": json.dumps({"rule_files": ["rules.yml"], "tests": tests}),
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    for words in ("check", "config", "config.yml"), ("test", "rules", "tests.yml"):
        subprocess.run(["promtool", *words], cwd=tmp_path, check=True, timeout=TIMEOUT)
