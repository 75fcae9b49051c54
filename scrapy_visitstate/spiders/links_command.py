"""The sub-command ``links``: its flags, its pace, its report and its exit code."""

import os
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from ipaddress import ip_address
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from scrapy.settings import SETTINGS_PRIORITIES
from w3lib.url import safe_url_string

from ..common.text import plural
from ..control.cli.subcommand import Argument, Call, sub_command
from ..control.errors import CommandError, Misuse
from ..control.job.answers import to_json
from ..seeds import SeedFileError, seed_url
from .flags import SHARED, limit_flag, out_flag
from .folder import RESULTS, release_folder
from .links_findings import BROKEN, UNCHECKED, Finding, Findings
from .links_folder import Folder
from .plan import Plan

_ARGUMENTS = [
    *SHARED,
    limit_flag("the most URLs to try for each site, images and other sites' URLs included"),
    out_flag("a folder in which to resume, and to write links.jsonl", required=False),
    Argument("--offline", action="store_true", help="leave links to other sites unchecked"),
    Argument("--prefix", metavar="PATH", default="/", help="where a local folder will be served"),
]
#: The pace for the seeds' hosts, and for those on this machine. Other hosts keep the shared one.
_SEED_PACE = {"delay": 0.2, "concurrency": 2}
_LOCAL_PACE = {"delay": 0.0, "concurrency": 4}
_PACE_SETTINGS = {"delay": "DOWNLOAD_DELAY", "concurrency": "CONCURRENT_REQUESTS_PER_DOMAIN"}


@sub_command(
    "links", "check the links of a site, or of a local folder of HTML", _ARGUMENTS, takes_job=False
)
def links(call: Call) -> int:
    try:
        return _check(call)
    except (CommandError, SeedFileError) as error:
        raise Misuse(str(error)) from None  # It exits with 2, since 1 means a broken link.


def _check(call: Call) -> int:
    from .harness import make_plan, read_urls, run_spider
    from .links import LinksSpider

    options = call.options
    folders = _take_folders(call)
    urls = read_urls(call) if options.urls or options.seeds or not folders else []
    plan = make_plan(call, [*(each.url for each in folders), *map(safe_url_string, urls)])
    settings: dict[str, Any] = {"DOWNLOAD_SLOTS": _paces(call, plan, folders)}
    if not urls:  # A folder has no traps, and looking for them takes time.
        settings["VISITSTATE_TRAPS"] = "off"
    run = run_spider(call, LinksSpider, plan, settings, folders=folders, offline=options.offline)
    if (findings := run.spider.findings) is None:
        run.check()
        raise CommandError(f"The check was cut short by {run.reason}, so it has no result.")

    problems = sorted(findings.problems, key=attrgetter("page"))
    if plan.out is not None and plan.jobdir is not None:
        lines = (f"{to_json(asdict(each))}\n" for each in problems)
        (plan.out / RESULTS["links"]).write_text("".join(lines), encoding="utf-8")
        shutil.rmtree(plan.jobdir)  # The next run must look at the site as it is then.
        if plan.is_first and not findings.pages:
            release_folder(plan)
    broken = [each for each in problems if each.verdict == BROKEN]
    unchecked = [each for each in problems if each.verdict == UNCHECKED]
    totals = {"pages": len(findings.pages), "links": findings.links, "left_out": findings.left_out}
    call.answer(
        totals | {"broken": broken, "unchecked": unchecked, "failed_seeds": findings.failed_seeds},
        lambda: call.terminal.write_all(_report(findings, broken, unchecked, run.took)),
    )
    if findings.failed_seeds:
        failures = (f"{seed}: {reason}" for seed, reason in findings.failed_seeds.items())
        raise CommandError(f"No links were checked at {'; '.join(failures)}.")
    return 1 if broken else 0


def _take_folders(call: Call) -> list[Folder]:
    """Take the local folders out of the command line's seeds."""
    options = call.options
    patterns = Plan((), include=options.include, exclude=options.exclude)

    def is_wanted(name: str) -> bool:
        return patterns.includes(name) and not patterns.excludes(name)

    folders = {}
    for text in options.urls.copy():
        path = Path(text)
        if text and os.path.isdir(path):  # noqa: PTH112 (Path raises for a long URL)
            options.urls.remove(text)
            folder = Folder(path, options.prefix, is_wanted)
            if not folder.pages:
                raise Misuse(f"{text} has no HTML file to check. Give the folder of a built site.")
            folders[folder.host] = folder
        elif os.path.isfile(path):  # noqa: PTH113
            raise Misuse(f"{text} is a file. Give its folder, or for a list of URLs use --seeds.")
        elif not _may_be_url(text):
            raise Misuse(f"{text!r} is neither a folder nor a URL such as https://example.org/.")
    return list(folders.values())


def _may_be_url(text: str) -> bool:
    """One with a scheme is left to ``read_urls``, which says what is wrong with it."""
    try:
        return "://" in text or bool(seed_url(text))
    except ValueError:
        return False


def _paces(call: Call, plan: Plan, folders: Sequence[Folder]) -> dict[str, dict[str, float]]:
    """Let the seeds' hosts be asked more often than others, unless the user has set a pace."""
    chosen = {
        name
        for name, key in _PACE_SETTINGS.items()
        if call.settings.getpriority(key) == SETTINGS_PRIORITIES["cmdline"]
    }
    if call.options.delay is not None:
        chosen = set(_PACE_SETTINGS)
    paces = {}
    for seed in plan.seeds:
        host = urlsplit(seed).hostname or ""
        pace = _LOCAL_PACE if _is_local(host) else _SEED_PACE
        bare = host.removeprefix("www.")  # A seed may redirect to its twin.
        for name in (bare, f"www.{bare}"):
            paces[name] = {key: value for key, value in pace.items() if key not in chosen}
    return paces | {folder.host: _LOCAL_PACE for folder in folders}


def _is_local(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _report(
    findings: Findings, broken: list[Finding], unchecked: list[Finding], took: str
) -> Iterator[str]:
    if unchecked:
        yield "Could not check:"
        # By target, since one in a footer would be on every page.
        by_target = defaultdict(list)
        for each in unchecked:
            by_target[each.url + "".join(each.link.partition("#")[1:])].append(each)
        for target, (first, *others) in sorted(by_target.items()):
            more = f" and {len(others):,} more" if others else ""
            yield f"  {target}  {first.reason}; on {first.page}{more}"
        yield ""
    for page, on_page in groupby(broken, attrgetter("page")):
        yield f"Broken on {page}"
        yield from (f"  {each.link}  {each.reason}" for each in on_page)
        yield ""
    left_out = f" Left out: {findings.left_out:,}." if findings.left_out else ""
    yield (
        f"Checked {plural(findings.links, 'link')} on {plural(len(findings.pages), 'page')} in "
        f"{took}. Broken: {len(broken):,}. Could not check: {len(unchecked):,}.{left_out}"
    )
