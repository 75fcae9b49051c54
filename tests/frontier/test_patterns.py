"""Patterns with ``*`` mean the same wherever they are taken."""

import re
from string import punctuation

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scrapy import Request
from scrapy.settings import Settings

from scrapy_visitstate.common.patterns import matches, regex_of, spell_url_pattern
from scrapy_visitstate.exceptions import ConfigurationError
from scrapy_visitstate.features.traps.settings import Settings as TrapSettings
from tests.control.command import Command, make_job

each_spelling = pytest.mark.parametrize(
    ("pattern", "url"),
    [
        ("*/café/*", "https://a.test/café/1"),
        ("*/caf%C3%A9/*", "https://a.test/café/1"),
        ("*/a b", "https://a.test/a b"),
        ("*filter[size]=*", "https://a.test/?filter[size]=2"),
        ("*?name=o'brien", "https://a.test/?name=o'brien"),
        ("*?next=https://bücher.example/", "https://a.test/?next=https://bücher.example/"),
        ("https://bücher.example/*", "https://bücher.example/1"),
        ("*://*.bücher.example:81/é*", "https://www.bücher.example:81/été"),
        ("https://me@bücher.example/*", "https://me@bücher.example/"),
        ("HTTPS://A.test/Page", "https://a.test/Page"),
        ("https://*Page", "https://a.test/Page"),
        ("http://[::1]:81/*", "http://[::1]:81/1"),
    ],
)


def allowed(*patterns):
    return TrapSettings.read(Settings({"VISITSTATE_TRAPS_ALLOW": list(patterns)})).traps_allow


@each_spelling
def test_the_setting_spells_a_pattern_as_request_does(pattern, url):
    assert allowed("*/other/*", pattern).fullmatch(Request(url).url)
    assert not allowed("*/other/*", pattern).fullmatch("https://other.test/")


@each_spelling
def test_the_command_spells_a_pattern_as_request_does(pattern, url, tmp_path, capsys):
    command = Command(tmp_path, capsys)
    make_job(tmp_path, [Request(url).url, "https://other.test/"])
    assert command.json("delete", pattern) == {"deleted": 1}
    assert command.queued() == ["https://other.test/"]


@pytest.mark.parametrize("lead", ["/", "/?", "/#"])
def test_punctuation(lead):
    for mark in punctuation.replace("\\", ""):
        url = f"https://a.test{lead}x{mark}x"
        assert spell_url_pattern(url) == Request(url).url


@pytest.mark.parametrize("pattern", ["*?", "*#", "* ", "*\n", "*\\*"])
def test_spelling_does_not_widen_a_pattern(pattern):
    assert not matches(spell_url_pattern(pattern), "https://a.test/1")


def test_part_of_an_international_label_is_refused(tmp_path, capsys):
    with pytest.raises(ConfigurationError, match="cannot match a host"):
        allowed("https://bü*.example/")
    make_job(tmp_path, ["https://a.test/"])
    error = Command(tmp_path, capsys).error("log", "--match", "https://bü*.example/", code=2)
    assert "cannot match a host" in error


@given(
    st.lists(st.sampled_from(["a", "b", "&", "?", "*", "***"]), max_size=7).map("".join),
    st.text("ab&?\n", max_size=8),
    st.booleans(),
)
def test_it_matches_what_a_plain_translation_does(pattern, text, has_masks):
    def plain(token):
        if token == "***" and has_masks:
            return "[^&]*"
        return ".*" if "*" in token else re.escape(token)

    regex = "".join(map(plain, re.findall(r"\*+|.", pattern)))
    expected = re.fullmatch(regex, text, re.DOTALL) is not None
    assert matches(pattern, text, has_masks=has_masks) == expected


@pytest.mark.timeout(20)
@pytest.mark.parametrize("part", ["*", "*a", "***a", "*a***a"])
@pytest.mark.parametrize("has_masks", [False, True])
def test_many_wildcards_fail_quickly(part, has_masks):
    assert not re.search(regex_of(part * 40 + "b", has_masks=has_masks), "a" * 2000)
