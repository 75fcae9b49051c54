"""Keeps the responses of pages that are put off until their site's other pages have been seen."""

from scrapy.http import Response

from ...engine.download.download import Download
from ...engine.download.lifecycle import Downloads
from ...engine.loop import sleep

#: The bodies that are kept. A page whose body has been dropped is fetched again.
MOST_BYTES = 4 * 2**20
#: How long a page waits for those of its site that are still under way, and in what steps.
_LONGEST_WAIT, _STEP = 30.0, 0.05


class SecondLooks:
    def __init__(self, downloads: Downloads) -> None:
        self._downloads = downloads
        self._responses: dict[bytes, Response] = {}
        self._bytes = 0

    def keep(self, key: bytes, response: Response) -> None:
        self.take(key)
        copy = response.replace(request=None, flags=[*response.flags, "cached"])
        copy.headers.pop(b"Set-Cookie", None)  # Later pages may have set newer ones.
        self._responses[key] = copy
        self._bytes += len(copy.body)
        while self._bytes > MOST_BYTES:
            self.take(next(iter(self._responses)))

    def has(self, key: bytes) -> bool:
        return key in self._responses

    def take(self, key: bytes) -> Response | None:
        if (response := self._responses.pop(key, None)) is not None:
            self._bytes -= len(response.body)
        return response

    async def wait_for_others(self, download: Download) -> None:
        """Wait until the pages of its host that have set out before it are done."""
        host = download.record.queue.host
        others = [
            other
            for other in self._downloads
            if other is not download and other.is_from_queue and other.record.queue.host == host
            if other.is_in_middlewares or other.response
        ]
        for _ in range(int(_LONGEST_WAIT / _STEP)):
            if not any(self._downloads.find(other.request) for other in others):
                return
            await sleep(_STEP)
