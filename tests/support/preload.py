"""Work that every crawl would repeat, done once in the process from which they all fork."""

import gc
import sys
from contextlib import suppress
from importlib import import_module

from scrapy.settings import default_settings

from scrapy_visitstate.common.domains import registered_domain
from scrapy_visitstate.feature_list import feature_modules, feature_packages

MODULES = [
    "aiohttp",
    "aiohttp.web",
    "protego",
    "scrapy.core.downloader.handlers.datauri",
    "scrapy.core.downloader.handlers.file",
    "scrapy.core.downloader.handlers.ftp",
    "scrapy.core.downloader.handlers.http11",
    "scrapy.core.downloader.handlers.s3",
    "scrapy.core.scheduler",
    "scrapy.logformatter",
    "scrapy.squeues",
    "twisted.internet.asyncioreactor",
    "scrapy_visitstate.engine.scheduler",
    "scrapy_visitstate.stores.postgres.store",
    "scrapy_visitstate.stores.sqlite.store",
    "scrapy_visitstate.tasks.spider",
    "tests.control.command",
    "tests.support.runner",
    "tests.support.web",
]
COMPONENTS = [
    *default_settings.DOWNLOADER_MIDDLEWARES_BASE,
    *default_settings.EXTENSIONS_BASE,
    *default_settings.SPIDER_MIDDLEWARES_BASE,
]

# Where aiodns is installed, aiohttp would ask the real DNS through it, past the tests' resolver.
sys.modules["aiodns"] = None

for module in MODULES + [path.rpartition(".")[0] for path in COMPONENTS]:
    with suppress(ImportError):  # Not every version of Scrapy has them all.
        import_module(module)
assert "twisted.internet.reactor" not in sys.modules, "Each crawl must choose its own reactor"

list(feature_packages())
list(feature_modules("command"))
registered_domain("a.test")  # The first call parses the list of public suffixes.
gc.freeze()
