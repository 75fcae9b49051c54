"""Runs ``links`` with no waits, and reads its report."""

import json
from types import SimpleNamespace

from tests.support.settings import short_waits

QUICK = "--delay", "0", "-s", f"VISITSTATE_FAILURES={json.dumps(short_waits(0.01))}"


def checked(start, *words, code=1):
    """The result has the report as ``data``, and ``broken`` and ``unchecked`` as lists of links."""
    run = start("links", *QUICK, *words, "--json").wait(code)
    data = json.loads(run.out)
    links = {name: [each["link"] for each in data[name]] for name in ("broken", "unchecked")}
    return SimpleNamespace(data=data, err=run.err, **links)


def anchors(*hrefs):
    return "".join(f'<a href="{href}">link</a>' for href in hrefs)
