"""Which URLs a seed stands for."""

import pytest

from scrapy_visitstate.spiders.plan import Plan
from scrapy_visitstate.spiders.sites import Sites


@pytest.mark.parametrize(
    ("seed", "url", "is_page"),
    [
        ("http://a.test/", "https://www.a.test:443/x", True),
        ("https://www.a.test/", "http://A.test/x", True),
        ("https://bücher.test/", "https://xn--bcher-kva.test/", True),
        ("https://xn--bcher-kva.test/", "https://bücher.test/", True),
        ("http://a.test/", "http://blog.a.test/", False),
        ("http://a.test/", "http://a.test:8080/", False),
        ("http://a.test:8080/", "http://a.test/", False),
        ("http://a.test/", "http://a.test@b.test/", False),
        ("http://a.test/", "http://a.test:port/", False),
        ("http://a.test/", "ftp://a.test/", False),
        ("http://a.test/docs/intro", "http://a.test/docs/next", True),
        ("http://a.test/docs/", "http://a.test/docs", True),
        ("http://a.test/café/", "http://a.test/caf%C3%A9/x", True),
        ("http://a.test/docs/", "http://a.test/docs-old/", False),
        ("http://a.test/docs/", "http://a.test/docs/%2e%2e/private", False),
    ],
)
def test_a_seed_stands_for_its_folder_on_its_site(seed, url, is_page):
    assert Sites(Plan([seed])).has_page(url) is is_page


@pytest.mark.parametrize(
    ("seed", "target", "inside", "outside"),
    [
        ("/", "http://a.test/en/home", "http://a.test/de/", "http://b.test/"),
        ("/docs", "http://a.test/docs/", "http://a.test/docs/x", "http://a.test/blog"),
        ("/docs/", "http://a.test/docs/v2/", "http://a.test/docs/v1/", "http://a.test/"),
        ("/old/", "http://a.test/new/x", "http://a.test/new/y", "http://a.test/"),
        ("/", "https://en.a.test/", "https://en.a.test/x", "https://de.a.test/"),
        ("/", "https://a.test:8443/", "https://a.test:8443/x", "https://a.test:9000/"),
    ],
)
def test_a_seeds_redirect_holds_in_later_runs(tmp_path, seed, target, inside, outside):
    plan = Plan([f"http://a.test{seed}"], tmp_path)
    plan.jobdir.mkdir()
    (plan.jobdir / "seed-redirects.jsonl").write_text('\n["cut sh')
    first = Sites(plan)
    assert first.follow(plan.seeds[0], target)
    for sites in (first, Sites(plan)):
        assert (sites.has_page(inside), sites.has_page(outside)) == (True, False)


@pytest.mark.parametrize("target", ["http://b.test/", "http://nota.test/", "http://test/"])
def test_a_seed_does_not_lead_to_another_site(target):
    sites = Sites(Plan(["http://a.test/"]))
    assert not sites.follow("http://a.test/", target)
    assert not sites.has(target)
