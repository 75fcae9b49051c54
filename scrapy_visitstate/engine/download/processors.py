"""The steps at which a feature can take part in a request's life, in their order."""

import inspect
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterator
from typing import Any, NamedTuple, TypeVar, cast

from scrapy import Request
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response

from ...common.logs import get_logger
from ...frontier.crawl_log import for_log
from ...frontier.outcomes import Ending
from ...frontier.records import Record
from ...frontier.store import RowKey
from ...stores.errors import StoreFailed
from .download import Download

logger = get_logger(__name__)

T = TypeVar("T")


class Admission(NamedTuple):
    """The terms on which a request is queued."""

    #: Its key in the seen set. With None, it gets the usual one and takes the usual seen test.
    key: bytes | None = None
    #: Whether it is dropped if the key has been seen.
    unique: bool = True
    group: str = ""
    revisit_key: bytes | None = None
    spends: bool = True
    #: Called just before it is queued. A filter leaves its changes to this, as a later may drop it.
    on_queued: tuple[Callable[[], None], ...] = ()
    #: Whether it goes before all that its host has queued.
    is_urgent: bool = False


class Drop(NamedTuple):
    reason: str


DUPLICATE = Drop("it is a duplicate")


class Withdrawn(IgnoreRequest):
    """A download is not made now, or not by this worker. No errback sees this."""


class Processor:
    """A feature overrides the steps that it needs, and adds itself with ``Runtime.add``.

    ``predecessor`` is the download that a request replaces, as a retry or a redirect does.
    """

    # A request arrives.

    def admit(
        self, request: Request, predecessor: Download | None, terms: Admission
    ) -> Admission | Drop:
        """Drop the request, or amend the terms on which it is queued."""
        return terms

    def queuing(self, request: Request, predecessor: Download | None) -> None:
        """It has passed the duplicate test. What is put in its meta now is stored."""

    def recorded(self, record: Record, request: Request, predecessor: Download | None) -> None:
        """Its record is about to be stored, and may be given another priority."""

    def bypassing(self, record: Record, request: Request, predecessor: Download | None) -> None:
        """In place of those three steps, for a download that does not go through the queues."""

    # It is about to be handed out.

    def refusal(self, record: Record) -> Ending | None:
        """Refuse the record. This may be asked many times."""
        return None

    def postponed(self, record: Record) -> Record | None:
        """Give a copy with a new id and a lower priority, to be queued in the record's place."""
        return None

    # It is downloaded. From here on, what a step raises is logged, and stops nothing.

    def rows(self, download: Download) -> Collection[RowKey]:
        """Name the rows of tables that the later steps will read."""
        return ()

    def sending(self, download: Download) -> None:
        """It is about to enter the downloader middlewares."""

    def hold(self, download: Download) -> Awaitable[None] | None:
        """Give what a queued request must wait for. That raises ``Withdrawn`` to send it back."""
        return None

    def screen(self, download: Download) -> Ending | None:
        """Refuse a queued request."""
        return None

    def answer(self, download: Download) -> Response | None:
        """Give a response that is at hand, so that it need not wait its turn at the network."""
        return None

    def connecting(self, download: Download) -> Awaitable[Ending | None] | None:
        """Give a last check, which may refuse it just before it goes to the network."""
        return None

    def connected(self, download: Download, peer: str) -> Ending | None:
        """Refuse its response, for the address that has answered."""
        return None

    # Its response gets a verdict.

    def is_logged_out(self, download: Download, response: Response) -> bool:
        return False

    def is_unchanged(self, download: Download, response: Response) -> bool:
        return False

    def check_session(self, download: Download, response: Response) -> Awaitable[None] | None:
        """It looks logged out. Give what it must wait for, after which it is judged again."""
        return None

    def logged_out(self, download: Download) -> Ending | None:
        """It still has that verdict, and will be fetched again unless this gives it up."""
        return None

    def left_middlewares(self, download: Download) -> None:
        """It has left the middlewares, and no callback has run yet."""

    # It is done.

    def done(self, download: Download) -> None:
        """All that came of a queued request has been handled.

        What is written to the store here is committed together with the request's end.
        """

    def finishing(self, download: Download) -> None:
        """Its ending is final, and is about to be stored. This is for any download."""


class Chain:
    """Calls the processors in the order in which they were added."""

    def __init__(self) -> None:
        #: By each step of ``Processor``, the methods that override it.
        self.steps: defaultdict[object, list[Callable[..., Any]]] = defaultdict(list)

    def add(self, processor: Processor) -> None:
        for name, step in vars(Processor).items():
            if inspect.isfunction(step) and getattr(type(processor), name) is not step:
                self.steps[step].append(getattr(processor, name))

    def tell(self, step: Callable[[Processor, Download], None], download: Download) -> None:
        for method in self.steps[step]:
            try:
                method(download)
            except Exception as error:
                log_fault(method, download, error)

    def first(self, step: Callable[..., T], download: Download, *arguments: Any) -> T | None:
        """Return the first answer that is neither None nor False."""
        for method in self.steps[step]:
            try:
                if answer := method(download, *arguments):
                    return cast("T", answer)
            except Exception as error:
                log_fault(method, download, error)
        return None

    def each(self, step: Callable[..., T | None], download: Download) -> Iterator[T]:
        """Yield each answer that is not None, and only then ask the next processor."""
        for method in self.steps[step]:
            try:
                answer = method(download)
            except Exception as error:
                log_fault(method, download, error)
            else:
                if answer is not None:
                    yield answer


def log_fault(step: Callable[..., object], download: Download, error: Exception) -> None:
    """Log an error of our own, which must cost neither the page nor the crawl."""
    # After a StoreFailed, the worker has given up its claims, so the request will be done again.
    if not isinstance(error, StoreFailed):
        url = for_log(download.record.url)
        logger.error("%s failed on %s", step.__qualname__, url, exc_info=error)
