"""Makes ``nofollow`` binding, for those who ask for that."""

from scrapy import Request

from ...engine.download.download import Download
from ...engine.download.processors import Admission, Drop, Processor
from ...engine.meta import TASK
from ...engine.runtime import Runtime
from .hints import Hints

_NOFOLLOW = Drop("its page says nofollow")


class Nofollow(Processor):
    def __init__(self, runtime: Runtime) -> None:
        self._stats = runtime.crawler.stats
        self._internals = runtime.internals
        self._downloads = runtime.downloads
        self._internals.watch_callbacks()

    def admit(
        self, request: Request, predecessor: Download | None, terms: Admission
    ) -> Admission | Drop:
        if predecessor is not None or request.dont_filter or request.method != "GET":
            return terms
        if TASK in request.meta:  # A task chooses its links by its own filters.
            return terms
        source = self._downloads.find(self._internals.yielding_request)
        if source is None or source.response is None:
            return terms
        hints = source.state(Hints) or source.keep(Hints(source.response))
        if not hints.forbids(request.url):
            return terms
        self._stats.inc_value("visitstate/nofollow")
        return _NOFOLLOW
