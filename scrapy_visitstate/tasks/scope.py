"""Which links a task may follow, as far as their URLs tell."""

import posixpath
from collections.abc import Collection
from enum import Enum
from urllib.parse import unquote, urlsplit

from ..common.domains import registered_domain
from ..common.origins import split_origin


class Scope(str, Enum):
    """Says which links a task follows, relative to its start URL or to where that redirects."""

    #: The start's host, with any scheme and port.
    INTERNAL = "internal"
    #: The start's host, in and under the start's directory.
    SUBDIRECTORIES = "subdirectories"
    #: The start's registered domain, with all its subdomains.
    DOMAIN = "domain"
    #: Every host but the start's.
    EXTERNAL = "external"
    ALL = "all"


def is_in_scope(url: str, scope: Scope, root: str) -> bool:
    """Raise ValueError if the URL is malformed."""
    host, root_host = split_origin(url)[0], split_origin(root)[0]
    is_internal = host == root_host
    if scope is Scope.DOMAIN:
        return is_internal or registered_domain(host) == registered_domain(root_host)
    if scope is Scope.SUBDIRECTORIES:
        directory = urlsplit(root).path.rpartition("/")[0]
        path = urlsplit(url).path
        return is_internal and _as_directory(path).startswith(_as_directory(directory))
    if scope is Scope.INTERNAL:
        return is_internal
    return scope is Scope.ALL or not is_internal


def has_extension(url: str, extensions: Collection[str]) -> bool:
    name = urlsplit(url).path.rpartition("/")[2].partition(";")[0].lower()
    while "." in name:  # An extension may have a dot of its own, as tar.gz has.
        name = name.partition(".")[2]
        if name in extensions:
            return True
    return False


def _as_directory(path: str) -> str:
    """As a server reads it, so that /docs/../private is not under /docs/."""
    return posixpath.normpath("/" + unquote(path).lstrip("/")).rstrip("/") + "/"
