"""Checks of the settings at start-up, and settings given as text."""

import json

import pytest

from tests.support.behaviours import failing, robots, status
from tests.support.settings import HOUR
from tests.support.traffic import rests


@pytest.mark.parametrize(
    ("setting", "value", "culprit"),
    [
        ("VISITSTATE_HOST_REST", -3, "-3"),
        ("VISITSTATE_REST_FACTOR", "fivefold", "fivefold"),
        ("VISITSTATE_MAX_REST", "nan", "nan"),
        ("VISITSTATE_IP_CONCURRENCY", -2, "-2"),
        ("VISITSTATE_IP_ENABLED", "perhaps", "perhaps"),
        ("VISITSTATE_PATIENCE", "a while", "a while"),
        ("VISITSTATE_HOSTS", {"a.test": {"dealy": 1}}, "dealy"),
        ("VISITSTATE_HOSTS", "{not json", "{not json"),
        ("VISITSTATE_IPS", {"127.0.0.0/99": {"rest": 1}}, "127.0.0.0/99"),
        ("VISITSTATE_FAILURES", {"dsn": {"wait": 1}}, "dsn"),
        ("VISITSTATE_FAILURES", {"dns": {"wait": -7}}, "-7"),
        ("VISITSTATE_FAILURES", {"missing.Error": {"wait": 1}}, "missing.Error"),
        ("VISITSTATE_ROBOTS_UNREACHABLE", "shrug", "shrug"),
    ],
)
def test_wrong_value_stops_the_crawl_and_is_named(web, crawl, setting, value, culprit):
    site = web.site()
    result = crawl([site.url()], check=False, **{setting: value})
    assert result.exit_code == 1
    assert result.error.name == "ConfigurationError"
    assert setting in result.error.message
    assert culprit in result.error.message
    assert not site.connections


def test_unknown_name_gets_a_warning_with_the_nearest_real_one(web, crawl):
    site = web.site()
    result = crawl([site.url()], VISITSTATE_IP_CONCURENCY=1)
    warnings = result.logged("VISITSTATE_IP_CONCURENCY", level="WARNING")
    assert len(warnings) == 1
    assert "VISITSTATE_IP_CONCURRENCY" in warnings[0]
    assert result.fetched == [site.url()]


def test_settings_work_as_text(web, crawl):
    routes = {"/robots.txt": robots(f"Crawl-delay: {HOUR}"), "/2": failing(1, status(500))}
    site = web.site(routes=routes)
    result = crawl(
        site.urls(3),
        ROBOTSTXT_OBEY="1",
        VISITSTATE_OBEY_CRAWL_DELAY="False",
        VISITSTATE_MAX_REST=str(HOUR),
        VISITSTATE_IP_CONCURRENCY="1",
        VISITSTATE_HOSTS=json.dumps({"a.test": {"rest": 0.2, "concurrency": 1}}),
        VISITSTATE_FAILURES=json.dumps({"server": {"retries": 0}}),
    )
    assert min(rests(site.visits)) >= 0.2
    assert result.failed == {site.url("/2"): "HttpError"}


def test_priority_queue_of_the_projects_own_gets_a_warning(web, crawl):
    site = web.site()
    result = crawl([site.url()], SCHEDULER_PRIORITY_QUEUE="builtins.list")
    assert len(result.logged("SCHEDULER_PRIORITY_QUEUE is list", level="WARNING")) == 1
