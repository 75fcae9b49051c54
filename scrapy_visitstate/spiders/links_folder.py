"""Lets ``links`` read a local folder as if a web server had it."""

import os
from collections.abc import Callable, Iterator, Mapping
from hashlib import sha256
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from scrapy import Request
from scrapy.http import HtmlResponse, Response, TextResponse
from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object

_PAGES = ".html", ".htm", ".xhtml"
_INDEXES = "index.html", "index.htm"


class Folder:
    """A folder of HTML, under a made-up URL. Nothing listens there, and nothing is sent there."""

    def __init__(self, path: Path, prefix: str, is_wanted: Callable[[str], bool]) -> None:
        self._path = path
        self._root = path.resolve()
        self._prefix = f"/{unquote(prefix).strip('/')}/".replace("//", "/")
        # A loopback address needs no look-up. This one is the same in every run on the folder.
        number = sha256(os.fsencode(self._root)).digest()
        self.host = f"127.{number[0] | 128}.{number[1]}.{number[2]}"
        self.url = self._url_of(self._root).rstrip("/") + "/"
        #: A blank page to start from. A real one might redirect, and take its task along.
        self.start = f"{self.url}?visitstate-start"
        #: The URLs of its HTML files, with those that no page links to.
        self.pages = [url for url in self._pages() if is_wanted(self.name_of(url))]

    def name_of(self, url: str) -> str:
        """The path of the URL's file, as the user would write it."""
        path = unquote(urlsplit(url).path)
        if not path.startswith(self._prefix):
            return path
        return (self._path / path.removeprefix(self._prefix).lstrip("/")).as_posix()

    def answer(self, url: str) -> Response:
        if url == self.start:
            return Response(url)
        try:
            if (file := self._file_at(url)) is None:
                return Response(url, status=404)
            # One URL for each file, so that it is read and reported once.
            if unquote(own_url := self._url_of(file)) != unquote(url):
                return Response(url, status=302, headers={"Location": own_url})
            if file.suffix.lower() in _PAGES:
                return HtmlResponse(url, body=file.read_bytes())
            if file.suffix.lower() == ".css":
                headers = {"Content-Type": "text/css"}
                return TextResponse(url, body=file.read_bytes(), headers=headers)
        except OSError as error:
            return Response(url, status=403 if isinstance(error, PermissionError) else 404)
        return Response(url)  # So is robots.txt, whose rules are for the web.

    def _file_at(self, url: str) -> Path | None:
        path = unquote(urlsplit(url).path, errors="surrogateescape")
        if not f"{path}/".startswith(self._prefix):
            return None
        file = Path(os.path.normpath(self._root / path[len(self._prefix) :].lstrip("/")))
        if not file.is_relative_to(self._root):
            return None
        is_folder = path.endswith("/") or file.is_dir()
        choices = [file / name for name in _INDEXES] if is_folder else [file]
        return next((each for each in choices if each.is_file()), None)

    def _url_of(self, file: Path) -> str:
        path = self._prefix + "/".join(file.relative_to(self._root).parts)
        return f"http://{self.host}{quote(os.fsencode(path))}"

    def _pages(self) -> Iterator[str]:
        for parent, folders, names in os.walk(self._root):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            for name in sorted(names):
                if name.lower().endswith(_PAGES) and Path(parent, name).exists():
                    yield self._url_of(Path(parent, name))


def shown(url: str, folders: Mapping[str, Folder]) -> str:
    """The URL, or its file's path if it is in one of the folders, which are given by host."""
    folder = folders.get(urlsplit(url).netloc)
    return folder.name_of(url) if folder else url


def serve(folders: Mapping[str, Folder], settings: BaseSettings) -> None:
    """Have the download handlers, Scrapy's or the user's, answer for the folders.

    Only they open connections, so whatever the middlewares do, none is opened for a folder.
    """
    handlers = dict(settings.getwithbase("DOWNLOAD_HANDLERS"))
    for scheme in ("http", "https"):
        if handlers.get(scheme):
            handlers[scheme] = _serving(folders, load_object(handlers[scheme]))
    settings.set("DOWNLOAD_HANDLERS", handlers, "cmdline")


def _serving(folders: Mapping[str, Folder], handler: Any) -> type:
    class FolderHandler(handler):  # type: ignore[misc]
        async def download_request(self, request: Request) -> Any:
            if folder := folders.get(urlsplit(request.url).hostname or ""):
                return folder.answer(request.url)
            return await super().download_request(request)

    return FolderHandler
