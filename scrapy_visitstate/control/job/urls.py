"""Tells a URL's fingerprint as the job's crawl does."""

from __future__ import annotations

from scrapy import Request, Spider
from scrapy.crawler import Crawler
from scrapy.settings import BaseSettings
from scrapy.utils.misc import build_from_crawler, load_object
from scrapy.utils.python import global_object_name

from ...core.origins import target_of_url
from ...core.status.views import Explanation
from ...seeds.urls import seed_url
from ..errors import CommandError, Misuse
from .job import Job, complete

_SETTING = "REQUEST_FINGERPRINTER_CLASS"


class Fingerprints:
    def __init__(self, settings: BaseSettings) -> None:
        self._settings = settings

    def of(self, job: Job, text: str) -> tuple[str, bytes]:
        """Return the URL as a GET request has it, and that request's fingerprint."""
        try:
            request = Request(text.strip() if "://" in text else seed_url(text))
        except ValueError as error:
            raise Misuse(f"{text!r} cannot be requested: {error}.") from None
        try:
            fingerprinter = load_object(self._settings[_SETTING])
            self._check(job, global_object_name(fingerprinter))
            crawler = Crawler(Spider, self._settings.copy_to_dict())
            return request.url, build_from_crawler(fingerprinter, crawler).fingerprint(request)
        except CommandError:
            raise
        except Exception as error:  # The class is the project's own.
            raise CommandError(f"{_SETTING} gives no fingerprint for {text!r}: {error}") from error

    def explain(self, job: Job, text: str) -> Explanation:
        url, fingerprint = self.of(job, text)
        return complete(job.queries.why(url, target_of_url(url), fingerprint))

    def _check(self, job: Job, ours: str) -> None:
        # The job's class is not simply imported: reading a job runs no code that the job names.
        theirs = job.bulletin.get("setup", {}).get("fingerprinter", ours)
        if theirs != ours:
            raise CommandError(
                f"The job tells URLs apart with {theirs}, but {_SETTING} is {ours} here. "
                f"Run this in the job's project, or add -s {_SETTING}={theirs}."
            )
