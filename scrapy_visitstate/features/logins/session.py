"""Talks to one site: logs in, asks whether the session lives, and tests the links that may end it.

It asks by fetching a *witness*, which is a page that is known to look logged in only while the
session lives.
"""

import inspect
from collections.abc import AsyncIterable, AsyncIterator, Hashable
from contextlib import asynccontextmanager, suppress
from typing import Any

from scrapy import Request
from scrapy.http import Response, TextResponse
from scrapy.utils.asyncgen import as_async_generator
from scrapy.utils.misc import arg_to_iter

from ...common.logs import get_logger
from ...common.origins import parse_target, target_of_url
from ...engine.download.judge import is_redirect
from ...engine.meta import HOME
from ...engine.runtime import Runtime
from ...frontier.crawl_log import for_log
from ..cookies.jars import new_session, no_session
from .forms import password_forms
from .login import Login, LoginFailed
from .logouts import Logouts, with_tokens_of
from .signs import Sign, Signs
from .steps import page_of, send, take_steps

logger = get_logger(__name__)

#: A test of a link takes so many requests: the witness, the link, and the witness again.
_TEST_LENGTH = 3
_ASKS_AGAIN = "asks for the password again; check the name and the password"


class Session:
    def __init__(self, runtime: Runtime, login: Login) -> None:
        self._runtime = runtime
        self._login = login
        self._jar: Hashable = login.request.meta.get("cookiejar")
        home = [target_of_url(login.request.url).origin, parse_target(login.host).host]
        self._meta = {HOME: home, "allow_offsite": True, "dont_obey_robotstxt": True}
        self.signs = Signs(login)
        self.logouts = Logouts()
        #: Whether the last login's own response has shown that it worked.
        self.has_arrived = False
        self.witness: str | None = None
        #: The pages that may serve as one: the first of the spider's, and where the login ended.
        self._first_page: str | None = None
        self._landing: str | None = None
        self._form: str | None = None
        #: Those that have been found not to, since the last login and for good.
        self._useless: set[str] = set()
        self._ruled_out: set[str | None] = set()
        #: The witness that is known to leave the session alive.
        self._trusted: str | None = None
        #: The witness as it was last seen logged in. It has the session's tokens.
        self._html = ""
        #: How many checks and tests the present session has had.
        self._uses = 0

    @asynccontextmanager
    async def in_private(self) -> AsyncIterator[None]:
        """Keep the cookies from all other requests until the end, starting with none."""
        own = self._jar
        try:
            async with new_session(self._runtime, own) as self._jar:
                yield
        finally:
            self._jar = own

    async def log_in(self) -> None:
        """Take the login's steps with no cookies, as a site may show its form only to strangers."""
        self._runtime.crawler.stats.inc_value("visitstate/logins")
        logger.info("Logging in at %s", for_log(self._login.request.url))
        self._first_page = self._landing = None
        self._useless.clear()
        self.has_arrived = False
        self._uses = 0
        async with new_session(self._runtime, self._jar) as jar:
            first = self._login.request
            last = await take_steps(self._runtime, first, self._following, jar, **self._meta)
        self._judge_landing(last)

    def page_passed(self, request: Request, *, is_telling: bool) -> None:
        """``is_telling`` means that the page would not have passed without a session."""
        self.signs.page_passed(request.url)
        if request.method != "GET" or request.url in self._ruled_out:
            return
        self._first_page = self._first_page or request.url
        if is_telling and self.witness is None:
            self.witness = request.url

    async def is_alive(self) -> bool | None:
        """Return None if there is no telling."""
        if self.witness is not None:
            return await self._passes(self.witness, self._jar)
        for url in (self._first_page, self._landing, self._form):
            if url is None or url in self._useless:
                continue
            self._useless.add(url)
            with no_session(self._runtime) as jar:
                if await self._passes(url, jar) is not False:
                    continue
            is_alive = await self._passes(url, self._jar)
            # Many sites show their form whether there is a session or not.
            if is_alive or url != self._form:
                self.witness = url
                return is_alive
        return None

    async def has_logged_in(self) -> bool | None:
        """Like ``is_alive``, just after a login. That is when a witness can be found out."""
        is_alive = await self.is_alive()
        if is_alive is False and self._landing not in (None, self.witness):
            self.witness = None  # The page may have been deleted.
            return await self.has_logged_in()
        if is_alive and self.witness not in (None, self._trusted, self._landing, self._form):
            if await self.is_alive() is False:  # It has ended the session itself.
                self._ruled_out.add(self.witness)
                self.witness = None
                await self.log_in()
                return await self.has_logged_in()
            self._trusted = self.witness
        return is_alive

    async def test_links(self, urls: list[str], *, is_new: bool) -> None:
        """Find out which of these end the session, which must be alive, and is so afterwards.

        A link is convicted only if it ends a session that ``is_new``, while a session that is
        spared it lasts longer. So an expiry cannot be taken for its work.
        """
        for url in urls:
            if not self.logouts.ends_session(url):
                is_new = await self._test_link(url, is_new=is_new)

    async def _test_link(self, url: str, *, is_new: bool) -> bool:
        """Return whether the session is a new one afterwards."""
        sent_as, is_alive = await self._try_link(url)
        if is_alive is False and not is_new:
            await self._log_in_again()
            sent_as, is_alive = await self._try_link(url)
            if is_alive and self.logouts.strike(url):
                self._convict(url, url)
                return False
        if is_alive is None:
            self.logouts.let_pass(url)
            return False
        if is_alive:
            self.logouts.acquit(url)
            return False
        uses = self._uses
        await self._log_in_again()
        checks = max(uses - self._uses, _TEST_LENGTH - 1)
        if all([await self.is_alive() for _ in range(checks)]):
            self._convict(url, sent_as)
            return False
        self.logouts.let_pass(url)
        await self._log_in_again()
        return True

    async def _log_in_again(self) -> None:
        await self.log_in()
        if not await self.has_logged_in():
            page = for_log(self.witness or self._login.host)
            raise LoginFailed(f"{page} is still logged out after it")

    async def _try_link(self, url: str) -> tuple[str, bool | None]:
        """Return the URL as it was sent, and whether the session has outlived it."""
        sent_as = with_tokens_of(self._html, url)
        response = await self._fetch(sent_as, self._jar)
        is_alive = await self.is_alive()
        return sent_as, None if is_alive and response is None else is_alive

    def _convict(self, url: str, sent_as: str) -> None:
        pattern = self.logouts.convict(url, sent_as)
        logger.info("Links like %s end the session, and are no longer followed", for_log(pattern))

    async def _passes(self, url: str, jar: Hashable) -> bool | None:
        response = await self._fetch(url, jar)
        if response is None or response.status >= 500 or response.status == 429:
            return None
        assert response.request is not None
        sign = self.signs.of(response.request, response)
        if sign in (Sign.LACK, Sign.PLAIN) or (sign is Sign.DETOUR and not is_redirect(response)):
            return False
        if response.status >= 300:  # Only the form sends away those who are logged in.
            return url == self._form and response.status < 400
        if jar == self._jar and isinstance(response, TextResponse):
            self._html = response.text
        return True

    async def _fetch(self, url: str, jar: Hashable) -> Response | None:
        request = Request(url, meta=self._login.request.meta)
        meta = self._meta | {"cookiejar": jar, "dont_redirect": True, "dont_retry": True}
        self._runtime.crawler.stats.inc_value("visitstate/session_checks")
        self._uses += jar == self._jar
        with suppress(LoginFailed):
            return await send(self._runtime, request, None, **meta)
        return None

    async def _following(self, request: Request, response: Response) -> list[Request]:
        was_sent_on = "redirect_urls" in response.meta and request.method != "GET"
        # Where a site sends its users after the login may be no page at all.
        is_astray = was_sent_on and response.status == 404 and self._login.is_logged_out
        if response.status >= 400 and not is_astray:
            is_refused = request.method != "GET" and self.signs.has_form(response)
            hint = f", which {_ASKS_AGAIN}" if is_refused else ""
            raise LoginFailed(f"HTTP {response.status} from {page_of(response.url)}{hint}")
        steps = await _outputs_of(request, response)
        self.signs.learn(request, response, is_last=not steps)
        if request is self._login.request and steps and request.method == "GET":
            self._form = request.url
        return steps

    def _judge_landing(self, response: Response) -> None:
        """Fail only if the last response plainly refuses. If it is in doubt, the pages decide."""
        request, signs = response.request, self.signs
        assert request is not None
        sign = signs.of(request, response)
        if sign is Sign.NONE and response.status < 300:
            self.has_arrived = signs.looks_for_a_lack(request)
            # To fetch a step again might be to log in again.
            may_have_password = "?" in request.url and "redirect_urls" not in response.meta
            is_first = request.url == self._login.request.url
            is_a_step = request.method != "GET" or is_first or may_have_password
            self._landing = None if is_a_step else response.url
        elif sign in (Sign.LACK, Sign.PLAIN) and signs.has_form(response):
            raise LoginFailed(f"{page_of(response.url)} is still logged out, and {_ASKS_AGAIN}")
        elif sign is Sign.PLAIN and not password_forms(response):
            why = signs.explain(response)
            raise LoginFailed(f"{page_of(response.url)} is still logged out: {why}")


async def _outputs_of(request: Request, response: Response) -> list[Request]:
    try:
        result: Any = request.callback(response, **request.cb_kwargs) if request.callback else None
        result = await result if inspect.isawaitable(result) else result
        outputs: Any = result if isinstance(result, AsyncIterable) else arg_to_iter(result)
        steps = [output async for output in as_async_generator(outputs)]
    except LoginFailed:
        raise
    except Exception as error:
        logger.debug("A login's callback has raised", exc_info=True)
        cause = f"{type(error).__name__}: {error}"
        raise LoginFailed(f"the callback for {page_of(response.url)} raised {cause}") from None
    if not all(isinstance(step, Request) for step in steps):
        raise LoginFailed(
            f"the callback for {page_of(response.url)} may yield only the login's further requests"
        )
    return steps
