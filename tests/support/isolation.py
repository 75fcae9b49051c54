"""Confine a crawl's process to the loopback web, and record its look-ups and connections."""

import _socket
import os
import socket
from ipaddress import ip_address
from time import monotonic
from weakref import WeakSet

from scrapy.downloadermiddlewares import cookies
from tldextract import TLDExtract

from tests.support.recorder import record


def isolate(names):
    _replace_resolver(names)
    _watch_connections("connect")
    _watch_connections("connect_ex")
    use_bundled_suffixes()
    for variable in list(os.environ):
        if variable.lower().endswith("_proxy"):
            del os.environ[variable]


def use_bundled_suffixes():
    """At its first cookie, Scrapy would try to download the list of public suffixes."""
    cookies._split_domain = TLDExtract(
        cache_dir=None, suffix_list_urls=(), include_psl_private_domains=True
    )


def _replace_resolver(names):
    real_getaddrinfo = _socket.getaddrinfo

    def resolve(name, family):
        if isinstance(name, bytes):
            name = name.decode()
        if name is None or _is_address(name):
            return [name]
        start = monotonic()
        try:
            return names.resolve(name, family)
        finally:
            record("lookup", name=name, start=start, end=monotonic())

    def getaddrinfo(host, port, family, kind, proto, flags):
        # AI_ADDRCONFIG would hide ::1 on a machine with no other IPv6 address.
        flags = flags & ~socket.AI_ADDRCONFIG | socket.AI_NUMERICHOST
        return [
            info
            for address in resolve(host, family)
            for info in real_getaddrinfo(address, port, family, kind, proto, flags)
        ]

    # Patching one level down also reaches those who imported socket.getaddrinfo by name.
    _socket.getaddrinfo = getaddrinfo
    socket.gethostbyname = lambda name: resolve(name, socket.AF_INET)[0]


def _watch_connections(method_name):
    real_method = getattr(socket.socket, method_name)
    dialled = WeakSet()  # Twisted calls again on the same socket to learn the outcome.

    def method(self, target):
        if self.family in (socket.AF_INET, socket.AF_INET6) and self not in dialled:
            address, port = target[:2]
            if not (_is_address(address) and ip_address(address).is_loopback):
                raise RuntimeError(f"Tests must not connect to {address}")
            dialled.add(self)
            record("dial", address=address, port=port, start=monotonic())
        return real_method(self, target)

    setattr(socket.socket, method_name, method)


def _is_address(text):
    try:
        ip_address(text)
    except ValueError:
        return False
    return True
