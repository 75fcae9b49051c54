"""Reads what one response shows of the session."""

from contextlib import suppress
from enum import Enum, auto
from urllib.parse import parse_qsl, urlsplit

from scrapy import FormRequest, Request
from scrapy.http import HtmlResponse, Response, TextResponse

from ...engine.download.judge import has_page, is_redirect
from .forms import password_forms
from .login import Login
from .logouts import is_token
from .steps import page_of


class Sign(Enum):
    #: Nothing speaks against the session.
    NONE = auto()
    #: A redirect or an empty answer, which may be the site's way to turn a visitor away.
    DETOUR = auto()
    #: It lacks what the function looks for, as a file or a bare error page also does.
    LACK = auto()
    #: It leads to the login's form, or has what the function looks for.
    PLAIN = auto()


class Signs:
    def __init__(self, login: Login) -> None:
        self._login = login
        #: The URLs that ask for the password.
        self._urls: list[str] = []
        #: The names of the fields that the login is asked for, and of those that it sends.
        self._fields: list[set[str]] = []

    def learn(self, step: Request, response: Response, *, is_last: bool) -> None:
        """Learn what the login's form looks like from one of its steps."""
        if step is self._login.request:
            hops = response.meta.get("redirect_urls", [])[1:]
            self._urls = [page_of(step.url)] if is_last else [*hops, response.url]
            self._fields = []
        if not is_last:
            self._fields += password_forms(response)
        if isinstance(step, FormRequest) and step.body:
            sent = parse_qsl(step.body.decode("latin-1"), keep_blank_values=True)
            self._fields.append({name for name, _ in sent})

    def page_passed(self, url: str) -> None:
        """A path that also serves other pages, as a wiki's does, does not make a URL the form's."""
        if self._login.is_logged_out is not None and "?" in url:
            self._urls = [each for each in self._urls if each != page_of(url)]

    def of(self, request: Request, response: Response) -> Sign:
        """The function is given a redirect as itself, and with its target as its URL."""
        if self.leads_to_form(response):
            return Sign.PLAIN
        target = _target_of(response)
        views = [response] if target is None else [response, response.replace(url=target)]
        if any(self._holds(request, view) for view in views):
            if not self.looks_for_a_lack(request):
                return Sign.PLAIN
            if has_page(request, response):
                return Sign.LACK
            if response.status == 204 and request.method == "GET":
                return Sign.DETOUR
        if target is None:
            return Sign.NONE
        # Some sites send their guests home with a 301, though the page has not moved.
        has_moved = response.status in (301, 308) and (
            _is_home(request.url) or not _is_home(target)
        )
        return Sign.NONE if has_moved else Sign.DETOUR

    def looks_for_a_lack(self, request: Request) -> bool:
        """Whether the function holds for a blank page, so that a page it passes is logged in."""
        with suppress(Exception):  # As from response.json().
            return self._holds(request, HtmlResponse(request.url, body=b"<html></html>"))
        return False

    def leads_to_form(self, response: Response) -> bool:
        target = _target_of(response)
        return target is not None and any(_is_same_page(form, target) for form in self._urls)

    def has_form(self, response: Response) -> bool:
        """Whether it asks for a password, and for nothing that the login's form does not."""
        known = self._fields or [set()]
        return any(names <= own for names in password_forms(response) for own in known)

    def has_other_form(self, response: Response) -> bool:
        """Whether it asks for a password only for another purpose, such as to add a user."""
        is_page = response.status < 300 and bool(self._fields)
        return is_page and bool(password_forms(response)) and not self.has_form(response)

    def explain(self, response: Response) -> str:
        """Say why a response counts as logged out."""
        if self.leads_to_form(response):
            return "it redirects to the login's form"
        if (target := _target_of(response)) is not None:
            return f"it redirects to {page_of(target)}"
        return self._login.sign

    def _holds(self, request: Request, response: Response) -> bool:
        if self._login.is_logged_out is None:
            return False
        if not isinstance(response, TextResponse):  # So that selectors work on any response.
            response = response.replace(cls=HtmlResponse, body=b"")
        response.request = response.request or request
        return bool(self._login.is_logged_out(response))


def _is_same_page(form: str, url: str) -> bool:
    """On a wiki, the query tells the form from other pages. A way back or a token does not."""
    if page_of(form) != page_of(url):
        return False
    own, given = (dict(parse_qsl(urlsplit(each).query)) for each in (form, url))
    naming = {name: value for name, value in own.items() if not ("/" in value or is_token(value))}
    return naming.items() <= given.items()


def _is_home(url: str) -> bool:
    return urlsplit(url).path in ("", "/")


def _target_of(response: Response) -> str | None:
    location = response.headers.get(b"Location")
    if not (location and is_redirect(response)):
        return None
    return response.urljoin(location.decode("latin-1"))
