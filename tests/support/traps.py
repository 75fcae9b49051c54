"""What tests of traps share."""

from scrapy_visitstate.features.traps import site, sites
from tests.support.spiders import LinkSpider


class Impatience:
    """An extension with which a trap takes dozens of pages to prove, and not hundreds."""

    def __init__(self):
        site.PATIENCE, site.REVIEW, site.MOST_TRIES, site.EXPLOSION = 30, 10, 15, 100


class Cramped(Impatience):
    """With this one, memory also holds only a few sites."""

    def __init__(self):
        super().__init__()
        sites.SITES_SHARE = 0.0002


IMPATIENT = {"EXTENSIONS": {Impatience: 0}}


class Plain(LinkSpider):
    """Its items say nothing but their URLs."""

    def parse(self, response):
        yield {"url": response.url, "status": response.status}
        yield from self.follow(response)
