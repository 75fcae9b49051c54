"""How a spider declares its logins."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass

from scrapy import Request, Spider
from scrapy.http import Response

from ...common.origins import parse_target
from ...exceptions import ConfigurationError

#: The spider's method that yields its logins.
METHOD = "visitstate_logins"


@dataclass(frozen=True)
class Login:
    """Logs in to a host by requests of your own.

    The request's callback may yield the next request, and so on, up to 20. They are sent one by
    one, beginning with no cookies, and their callbacks may not yield items. ``is_logged_out`` is a
    plain function of a response. Without it, only redirects show that a session has ended.
    """

    host: str
    request: Request
    #: Returns true for a logged-out response. A redirect to the login's form always counts as one.
    is_logged_out: Callable[[Response], object] | None = None

    @property
    def sign(self) -> str:
        """What a message says of a page for which ``is_logged_out`` is true."""
        return "is_logged_out is true of it"


class LoginFailed(Exception):
    """Its text names the page and the cause, and has no password."""


def declared_logins(spider: Spider) -> dict[str, Login]:
    logins = {}
    for login in getattr(spider, METHOD, tuple)() or ():
        if not (isinstance(login, Login) and isinstance(login.request, Request)):
            raise ConfigurationError(
                f"{METHOD}() must yield FormLogin or Login(host, request) objects."
            )
        if inspect.iscoroutinefunction(login.is_logged_out):
            raise ConfigurationError("A Login's is_logged_out must be a plain function.")
        try:
            logins[parse_target(login.host).host] = login
        except ValueError as error:
            raise ConfigurationError(f"A Login's host is wrong: {error}") from None
    return logins
