"""The ready login, which fills in an HTML form."""

import re
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

from scrapy import FormRequest, Request, Selector
from scrapy.http import Response, TextResponse

from ...common.origins import target_of_url
from ...exceptions import ConfigurationError
from ...frontier.crawl_log import for_log
from .login import Login, LoginFailed

#: An element of lxml's, which has no type annotations.
_Element = Any
_TYPED = "text", "email", "password", "tel", "number"
_REGISTRATION = re.compile(r"regist|sign.?up|new-password", re.IGNORECASE)


class FormLogin(Login):
    """Logs in by the form at ``url`` that has these ``fields``.

    ``logged_in`` is a CSS or XPath selector for something that only a logged-in page has. Pass
    ``host`` if the pages to crawl are on another host than the form. ``meta`` goes with each of the
    login's requests.

    To press another submit button than the first, name it in ``fields``. A form that would put the
    password in a URL, or send it from HTTPS to HTTP, is refused.
    """

    def __init__(
        self,
        url: str,
        fields: Mapping[str, str],
        logged_in: str,
        *,
        host: str | None = None,
        meta: Mapping[str, Any] | None = None,
    ) -> None:
        _check_arguments(url, fields, logged_in)
        self._logged_in = logged_in
        send = partial(self._send_form, dict(fields), dict(meta or {}))
        request = Request(url, send, meta=dict(meta or {}))
        super().__init__(host or target_of_url(url).host, request, self._lacks_mark)

    @property
    def sign(self) -> str:
        return f"nothing on it matches {self._logged_in!r}"

    def _lacks_mark(self, response: Response) -> bool:
        page = _html_of(response)
        return page is None or not _select(page, self._logged_in)

    def _send_form(
        self, fields: dict[str, str], meta: dict[str, Any], response: Response
    ) -> Request | None:
        page = for_log(response.url)
        forms = [form for form in _forms_of(response) if fields.keys() <= _names_in(form)]
        if not self._lacks_mark(response):
            if not forms:  # It is logged in already.
                return None
            assert response.request is not None
            if b"Cookie" not in response.request.headers or "redirect_urls" in response.meta:
                raise LoginFailed(
                    f"{self._logged_in!r} matches {page} before the login, so it cannot tell "
                    "whether a page is logged in"
                )
        if not forms:
            raise LoginFailed(f"{page} {_what_is_missing(response, fields)}")
        assert isinstance(response, TextResponse)
        form = min(forms, key=partial(_misfit, fields))
        return _submission(response, form, fields).replace(meta=meta)


def password_forms(response: Response) -> list[set[str]]:
    """For each form that asks for a password, the names of the fields that a user types in."""
    page = _html_of(response)
    forms = [] if page is None else _forms_of(response) or [page.root]
    return [_typed_in(form) for form in forms if _has_password(form)]


def _check_arguments(url: object, fields: object, logged_in: str) -> None:
    if not (isinstance(url, str) and url.lower().startswith(("http://", "https://"))):
        raise ConfigurationError("A FormLogin's url must begin with http:// or https://.")
    if not (isinstance(fields, Mapping) and fields):
        raise ConfigurationError("A FormLogin's fields must be a dict of names and values.")
    for name, value in fields.items():
        if not isinstance(value, str):
            kind = type(value).__name__
            raise ConfigurationError(f"A FormLogin's field {name!r} must be a str, not {kind}.")
    try:
        matches_any_page = _select(Selector(text="<html><body></body></html>"), logged_in)
    except Exception as error:  # The parsers of selectors have no common base for their errors.
        raise ConfigurationError(
            f"A FormLogin's logged_in must be a CSS or XPath selector, not {logged_in!r}: {error}"
        ) from None
    if matches_any_page:
        raise ConfigurationError(f"A FormLogin's logged_in, {logged_in!r}, matches a blank page.")


def _select(page: Selector, selector: str) -> list[Any]:
    is_xpath = selector.startswith(("/", "./", "("))
    return page.xpath(selector) if is_xpath else page.css(selector)


def _html_of(response: Response) -> Selector | None:
    if isinstance(response, TextResponse) and response.selector.type in ("html", "xml"):
        return response.selector
    return None


def _forms_of(response: Response) -> list[_Element]:
    page = _html_of(response)
    return page.root.xpath("//form") if page is not None and page.type == "html" else []


def _type_of(element: _Element) -> str:
    return str(element.get("type", "submit" if element.tag == "button" else "text")).lower()


def _names_in(form: _Element) -> set[str]:
    return set(form.xpath("(.//input | .//select | .//textarea | .//button)/@name"))


def _typed_in(form: _Element) -> set[str]:
    return {each.get("name") for each in form.xpath(".//input[@name]") if _type_of(each) in _TYPED}


def _has_password(form: _Element) -> bool:
    return any(_type_of(each) == "password" for each in form.iter("input"))


def _misfit(fields: Collection[str], form: _Element) -> tuple[bool, int]:
    """Rank the forms that have the fields. One for new users often has them too."""
    words = form.xpath(
        "@id | @name | @class | @action | .//@autocomplete | .//button//text() | "
        ".//input[@type='submit']/@value"
    )
    typed = _typed_in(form).difference(fields)
    has_more_passwords = any(
        _type_of(each) == "password" and each.get("name") in typed for each in form.iter("input")
    )
    return has_more_passwords or bool(_REGISTRATION.search(" ".join(words))), len(typed)


def _what_is_missing(response: Response, fields: Collection[str]) -> str:
    forms = _forms_of(response)
    if not forms:
        return "has no form; one that a script makes needs a Login of your own"
    form = max(forms, key=lambda each: (len(_names_in(each) & set(fields)), _has_password(each)))
    missing = ", ".join(repr(name) for name in fields if name not in _names_in(form))
    found = ", ".join(map(repr, sorted(_typed_in(form)))) or "nothing"
    return f"has no form with {missing}; the closest one asks for {found}"


def _submission(response: TextResponse, form: _Element, fields: dict[str, str]) -> Request:
    """Send the form as a browser does, with the button that ``fields`` names or else the first."""
    buttons = [
        each
        for each in form.iter("input", "button")
        if _type_of(each) in ("submit", "image") and each.get("disabled") is None
    ]
    named = [each for each in buttons if each.get("name") in fields]
    named.sort(key=lambda each: each.get("value") != fields[each.get("name")])
    button: Mapping[str, str] = next((each.attrib for each in [*named, *buttons]), {})

    values = form.form_values()
    # lxml leaves out the fields that have no value, and a site may insist on them.
    empty = form.xpath(".//input[@name and not(@value or @disabled)]")
    values += [(each.get("name"), "") for each in empty if _type_of(each) in (*_TYPED, "hidden")]
    if name := button.get("name"):
        is_image = button.get("type", "").lower() == "image"
        clicked = [(f"{name}.x", "0"), (f"{name}.y", "0")]
        values += clicked if is_image else [(name, button.get("value", ""))]
    values = [each for each in values if each[0] not in fields] + list(fields.items())

    action = button.get("formaction", form.get("action", "")).strip()
    url = response.urljoin(action) if action else response.url
    where = f"the form at {for_log(response.url)}"
    if button.get("formmethod", form.method).upper() != "POST":
        raise LoginFailed(f"{where} is not posted, so the password would show in URLs and logs")
    if response.url.startswith("https:") and not url.startswith("https:"):
        raise LoginFailed(f"{where} would send the password unencrypted, to {for_log(url)}")
    # Scrapy guesses an encoding for a page that is all ASCII and declares none.
    is_declared = not response.body.isascii() or b"charset" in response.body.lower()
    is_declared |= b"charset" in (response.headers.get(b"Content-Type") or b"").lower()
    is_utf8 = "utf-8" in form.get("accept-charset", "").lower() or not is_declared
    return FormRequest(url, formdata=values, encoding="utf-8" if is_utf8 else response.encoding)
