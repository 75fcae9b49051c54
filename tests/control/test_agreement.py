"""The overview, the lists, status and report agree with each other, and with the server's log."""

import json
from collections import Counter
from itertools import count

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from scrapy_visitstate.control.job.answers import to_json
from scrapy_visitstate.frontier.outcomes import FAILED
from scrapy_visitstate.frontier.status.live import TROUBLES
from tests.control.places import PLACES, Place
from tests.support.behaviours import page, robots, status
from tests.support.settings import short_waits

#: What a page answers in each of up to three runs, or None if robots.txt forbids it.
ANSWERS = st.none() | st.tuples(*[st.sampled_from([200, 200, 404, 429, 500, 503])] * 3)
SITES = st.lists(
    st.tuples(
        st.sampled_from(["http", "https", "down"]), st.lists(ANSWERS, min_size=1, max_size=4)
    ),
    min_size=2,
    max_size=4,
)
#: What comes before each further run: the words of a retry, or none.
STEPS = st.lists(
    st.sampled_from([None, [], ["--outcome", "failed"], ["--status", "5xx"]]),
    min_size=1,
    max_size=2,
)
SETTINGS = {
    "ROBOTSTXT_OBEY": True,
    "VISITSTATE_FAILURES": short_waits(0.01),
    "VISITSTATE_PATIENCE": 2,
    "VISITSTATE_LEARN_PACE": False,
}


class Scene:
    def __init__(self, web, number, plans):
        self.run, self.sites, self.urls, self._sent = 0, [], [], []
        for index, (kind, answers) in enumerate(plans):
            site = web.site(f"s{number}-{index}.test", tls=kind == "https", up=kind != "down")
            site.routes["/robots.txt"] = self._noting(lambda: 200, robots("Disallow: /no"))
            self.sites.append(site)
            for place, codes in enumerate(answers):
                path = f"/{'no' if codes is None else 'p'}{place}"
                site.routes[path] = self._noting(lambda codes=codes: codes[self.run], page())
                self.urls.append(site.url(path))
            site.default = self._noting(lambda: 404, None)

    def _noting(self, code_of, good):
        def behaviour(exchange):
            visit, code = exchange.visit, code_of()
            self._sent.append((visit.origin + visit.path, code))
            return good if code == 200 else status(code)

        return behaviour

    @property
    def responses(self):
        return Counter(str(code) for _, code in self._sent)

    @property
    def served(self):
        return {url for url, code in self._sent if code == 200}.intersection(self.urls)


def every_page(view, field, **question):
    for number in count(1):
        answer = json.loads(to_json(view({**question, "page": str(number)})))
        yield from answer[field]
        if not answer["has_more"]:
            return


def assert_agreement(place, scene, *, has_run):
    views, command = place.views(), place.command
    overview = json.loads(to_json(views.overview({})))
    found, report = command.json("status"), command.json("report")
    failed = list(every_page(views.failed, "entries"))
    troubled = list(every_page(views.hosts, "queues", state="trouble"))

    for name in "outcomes", "failed", "queued", "conditions":
        assert overview["status"][name] == found[name]
    assert {k: n for k, n in found["outcomes"].items() if k != "retried"} == report["outcomes"]
    lost = {name: n for name, n in found["outcomes"].items() if name in FAILED}
    assert Counter(entry["outcome"] for entry in failed) == lost
    assert found["failed"] == len(failed) == sum(host["lost"] for host in report["losses"])
    in_trouble = {name: n for name, n in found["conditions"].items() if n and name in TROUBLES}
    assert Counter(row["condition"] for row in troubled) == in_trouble
    assert {row["origin"] for row in overview["troubled"]} == {row["origin"] for row in troubled}
    assert all(row["cause"] and row["next_try"] for row in troubled)

    assert report["responses"] == scene.responses
    assert found["outcomes"].get("succeeded", 0) == len(scene.served)
    assert len(scene.served) + found["failed"] + found["queued"] == len(scene.urls)
    if has_run:
        assert {entry["url"] for entry in failed} == set(scene.urls) - scene.served
        for site in scene.sites:
            own = [url for url in scene.urls if url.startswith(f"{site.origin}/p")]
            is_listed = site.origin in {row["origin"] for row in troubled}
            if own and scene.served.isdisjoint(own):
                assert is_listed
            elif own and scene.served.issuperset(own):
                assert not is_listed


@pytest.mark.slow
@pytest.mark.parametrize("kind", PLACES)
def test_all_views_agree_after_any_failures_retries_and_restarts(web, request, tmp_path, kind):
    numbers = count()

    @settings(
        max_examples=6,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(SITES, STEPS)
    def check(plans, steps):
        number = next(numbers)
        (directory := tmp_path / f"example-{number}").mkdir()
        place, scene = Place(kind, request, directory), Scene(web, number, plans)
        place.run(scene.urls, **SETTINGS)
        assert_agreement(place, scene, has_run=True)
        for words in steps:
            if words is not None:
                place.command("retry", *words)
                assert_agreement(place, scene, has_run=False)
            scene.run += 1
            place.run(scene.urls, **SETTINGS)
            assert_agreement(place, scene, has_run=True)

    check()
