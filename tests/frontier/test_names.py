"""Every place that takes a host's name spells it as ``Request`` does."""

from urllib.parse import urlsplit

import pytest
from scrapy import Request
from scrapy.settings import Settings

from scrapy_visitstate.common.origins import parse_target, split_origin
from scrapy_visitstate.engine.config.policy import Bounds
from scrapy_visitstate.engine.config.settings import Config
from scrapy_visitstate.exceptions import ConfigurationError
from scrapy_visitstate.seeds import seed_url
from tests.control.command import Command, make_job

NAMES = ["faß.example", "FAẞ.example", "σοφός.example", "ΣΟΦΟΣ.example", "bücher。example"]
each_name = pytest.mark.parametrize("name", NAMES)


def as_requested(name):
    return urlsplit(Request(f"http://{name}/").url).hostname


def bounds(**settings):
    return Bounds(Config.read(Settings(settings)))


@each_name
def test_orders_urls_and_seeds(name):
    host = as_requested(name)
    assert host.isascii()
    assert parse_target(name).host == parse_target(f"https://{name}:81/x").host == host
    assert split_origin(f"http://{name}/") == (host, f"http://{host}")
    assert Request(seed_url(name)).url == f"https://{host}/"


@each_name
@pytest.mark.parametrize(("pattern", "prefix"), [("{}", ""), ("*.{}", "www.")])
def test_settings(name, pattern, prefix):
    host, written = as_requested(prefix + name), pattern.format(name)
    assert bounds(VISITSTATE_BLOCKED_HOSTS=[written]).host_block(host)
    assert bounds(VISITSTATE_HOSTS={written: {"max_pages": 3}}).budget(host).pages == 3


def test_the_site_with_the_older_spelling_is_another():
    is_same = as_requested("faß.example") == "fass.example"  # As it is with an older w3lib.
    assert (
        bool(bounds(VISITSTATE_BLOCKED_HOSTS=["faß.example"]).host_block("fass.example")) == is_same
    )


def test_pattern_for_part_of_an_international_label_is_refused():
    with pytest.raises(ConfigurationError, match="cannot have a \\* in it"):
        bounds(VISITSTATE_BLOCKED_HOSTS=["bü*.example"])


@each_name
def test_the_command(name, tmp_path, capsys):
    command, host = Command(tmp_path, capsys), as_requested(f"www.{name}")
    make_job(tmp_path, [f"https://{host}/", "https://other.example/"])
    assert [queue["host"] for queue in command.json("hosts", "--match", f"*.{name}")] == [host]
    assert command.json("why", f"www.{name}")["status"] == "queued"
    assert command.json("freeze", f"www.{name}")["queues"][0]["host"] == host
    assert command.json("delete", f"https://*.{name}/*") == {"deleted": 1}
