"""Start the demo web, crawl it with the sample project, and print what happened."""

from __future__ import annotations

import json
import re
import shutil
import sys
from argparse import ArgumentParser
from dataclasses import asdict
from pathlib import Path

from demo.crawl import HOST_REST, IP_REST, PROJECT, ask, run_crawl, write_seeds
from demo.sites import SEEDED_SITES
from demo.summary import summarize
from demo.web import LOOPBACK, DemoWeb


def main() -> None:
    parser = ArgumentParser(prog="python -m demo", description=__doc__)
    parser.add_argument(
        "--output", type=Path, default=PROJECT / "demo-output", help="folder for logs and items"
    )
    parser.add_argument("--one-address", action="store_true", help=f"serve all on {LOOPBACK}")
    options = parser.parse_args()
    output = options.output.resolve()
    output.mkdir(parents=True, exist_ok=True)
    seeds, items, log = output / "seeds.txt", output / "items.jsonl", output / "crawl.log"
    items.write_bytes(b"")
    shutil.rmtree(job := output / "demo-job", ignore_errors=True)

    print(
        f"Running `scrapy crawl broad` on {len(SEEDED_SITES)} loopback sites.\n"
        f"Limits: one request at a time to an address. After each, the host rests {HOST_REST} s "
        f"and the address {IP_REST} s.\n",
        flush=True,
    )
    with DemoWeb(one_address=options.one_address) as web:
        write_seeds(web, seeds)
        status = run_crawl(web, seeds=seeds, items=items, log=log, job=job)
        duration = web.now()
    server_log = "".join(json.dumps(asdict(hit)) + "\n" for hit in web.log)
    (output / "server.jsonl").write_text(server_log, encoding="utf-8")

    crawl_log = log.read_text(encoding="utf-8", errors="replace")
    if status or "Spider closed (finished)" not in crawl_log:
        sys.exit(f"{crawl_log[-4000:]}\nThe crawl did not finish. Its whole log is in {log}")
    print(summarize(web.log, [json.loads(line) for line in items.read_bytes().splitlines()]))
    print("\nThe paces that were learned")
    for host, pace in re.findall(r"learned_pace/(\S+)': '(.*)'", crawl_log):
        print(f"  {host}: {pace}")
    for words in (["patterns", "--host", "forum.test"], ["report", "--limit", "3"]):
        print(f"\n$ scrapy visitstate {' '.join(words)}\n{ask(job, *words)}")
    print(f"\nFinished in {duration:.0f} s. The seeds, items, job and both logs are in {output}")


if __name__ == "__main__":
    main()
