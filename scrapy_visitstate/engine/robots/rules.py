"""Reads robots.txt files, and keeps a bounded number of them parsed."""

import math
import re
import zlib
from collections import OrderedDict
from collections.abc import Callable

from protego import Protego
from scrapy.crawler import Crawler
from scrapy.robotstxt import RobotParser
from scrapy.utils.misc import build_from_crawler, load_object
from scrapy.utils.python import to_unicode
from w3lib.encoding import html_to_unicode

from ...common.logs import get_logger
from ...frontier.records import Record

logger = get_logger(__name__)

#: RFC 9309, section 2.5, asks for at least this much to be read.
MAX_BYTES = 500 * 1024
#: About what a parser takes in memory: a fixed part, and so much for each byte of its file.
_PARSER_BYTES = 1000
_BYTES_PER_BYTE = 12


class RobotsRules:
    """Applies the rules that a visit state holds, compressed. Equal files share one parser."""

    def __init__(
        self, crawler: Crawler, max_bytes: int, agent_of: Callable[[Record], bytes | None]
    ) -> None:
        settings = crawler.settings
        self._crawler = crawler
        self._agent_of = agent_of
        self._parser_class: type[RobotParser] = load_object(settings["ROBOTSTXT_PARSER"])
        self._chosen_agent = settings["ROBOTSTXT_USER_AGENT"]
        self._default_agent = settings["USER_AGENT"] or "*"
        self._max_bytes = max_bytes
        self._bytes = 0
        self._parsers: OrderedDict[bytes, tuple[RobotParser, int]] = OrderedDict()

    def parser(self, rules: bytes) -> RobotParser:
        if rules in self._parsers:
            self._parsers.move_to_end(rules)
            return self._parsers[rules][0]
        text = zlib.decompress(rules) if rules else b""
        parser = build_from_crawler(self._parser_class, self._crawler, text)
        size = _PARSER_BYTES + _BYTES_PER_BYTE * len(text)
        self._bytes += size
        while self._bytes > self._max_bytes and self._parsers:
            _, (_, freed) = self._parsers.popitem(last=False)
            self._bytes -= freed
        self._parsers[rules] = parser, size
        return parser

    def allows(self, rules: bytes, record: Record) -> bool:
        # A parser of the user's own may refuse URLs even with no rules.
        if not rules and self._parser_class.__module__ == RobotParser.__module__:
            return True
        try:
            return self.parser(rules).allowed(record.url, self._agent(record))
        except Exception:
            logger.exception("Could not check %s against robots.txt, so it is refused", record.url)
            return False

    def crawl_delay(self, rules: bytes, record: Record) -> float:
        """The longer of Crawl-delay and Request-rate, in seconds. Nonsense counts as none."""
        parser = self.parser(rules)
        agent = self._agent(record)
        delays = []
        if isinstance(protego := getattr(parser, "rp", None), Protego):
            delays.append(protego.crawl_delay(agent))
            if (rate := protego.request_rate(agent)) and rate.requests > 0:
                delays.append(min(rate.seconds, 10**12) / rate.requests)
        elif hasattr(parser, "crawl_delay"):
            delays.append(parser.crawl_delay(agent))
        longest = max((delay for delay in delays if delay and 0 < delay < math.inf), default=0.0)
        return min(longest, 1e9)

    def _agent(self, record: Record) -> str:
        agent = self._chosen_agent or self._agent_of(record) or self._default_agent
        return to_unicode(agent, errors="replace")


def pack(body: bytes) -> bytes:
    """Turn a file, as servers send them, into rules."""
    _, text = html_to_unicode("charset=utf-8", body[:MAX_BYTES])
    # As in Scrapy, bytes that are not text are left out, so that they hide no rule.
    text = re.sub("\r\n?", "\n", re.sub("[\0\ufffd]", "", text))
    if len(body) > MAX_BYTES:
        text = text.rpartition("\n")[0]  # Half a rule would say something else.
    return zlib.compress(text.encode()) if text.strip() else b""
