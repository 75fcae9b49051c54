"""The short cuts for plain URLs give what the parsers give."""

from hypothesis import given, settings
from hypothesis import strategies as st
from scrapy import Request
from scrapy.utils.request import RequestFingerprinter

from scrapy_visitstate.common import origins
from scrapy_visitstate.engine.records import fingerprint_function

SCRAPYS = RequestFingerprinter()
OURS = fingerprint_function(SCRAPYS)

urls = st.builds(
    "{}://{}{}/{}".format,
    st.sampled_from(["http", "https"]),
    st.sampled_from(
        ["a.test", "A.test", "a.test.", "a", "xn--9ca.test", "127.1", "u@a.test", "a_b.c"]
    ),
    st.sampled_from(["", "", "", ":", ":80", ":443", ":080", ":8080", ":65535"]),
    st.lists(st.sampled_from([*"aZ0//..~-_;#&=?", "?a=b", "%41", "é"]), max_size=5).map("".join),
)


def test_short_cut_is_taken_on_this_version_of_scrapy():
    assert OURS.__module__ == fingerprint_function.__module__


@settings(max_examples=1500, derandomize=True, database=None, deadline=None)
@given(urls, st.sampled_from([{}, {}, {}, {"method": "HEAD"}, {"body": "x"}]))
def test_short_cuts_agree(url, options):
    request = Request(url, **options)
    assert OURS(request) == SCRAPYS.fingerprint(request)
    assert origins.split_origin(url) == origins._split("/".join(url.split("/")[:3]))
