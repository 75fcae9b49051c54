"""The sub-command ``links`` on local folders."""

import json
from pathlib import Path

import pytest
from scrapy.http import Response

from scrapy_visitstate.spiders.links_folder import Folder
from tests.spiders.links import anchors, checked
from tests.support.traffic import paths

FINE = [
    *("docs", "docs/", "/docs/index.html?x=1#caf%C3%A9", "docs#café", "docs/#named", "docs/#50%25"),
    *("", "#", "#top", "#TOP", "#:~:text=any", "docs/#named:~:text=any", "#/route", "#!route"),
    *("a b.txt", "a%20b.txt#x", "robots.txt", "moved.html#named"),
]
BROKEN = ["empty/", "a b.txt/", "gone.html", "docs/#Named", "#no:~:text=any", "..%2Fsecret.txt"]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    return folder


def test_a_folder(web, start, tmp_path):
    other = web.site("other.test")
    files = {
        "index.html": anchors(*FINE, *BROKEN, other.url()),
        "docs/index.html": '<p id="café"><a name=named><p id="50%25"><img src="/no.png">',
        "docs/orphan.htm": '<base href="/css/"><link rel=stylesheet href=a.css>',
        "css/a.css": "a { b: url(../robots.txt), url(robots.txt) }",
        "moved.html": '<meta http-equiv="refresh" content="0; url=docs/">',
        "stub.html": '<meta http-equiv="refresh" content="0; url=lost.html">',
        "robots.txt": "User-agent: *\nDisallow: /",
        **dict.fromkeys(["a b.txt", "empty/file", "../secret.txt"], ""),
        ".git/a.html": anchors("no"),
    }
    write(tmp_path / "site", files)
    result = checked(start, "site")
    assert [(each["page"], each["link"]) for each in result.data["broken"]] == [
        ("site/css/a.css", "robots.txt"),
        ("site/docs/index.html", "/no.png"),
        *(("site/index.html", link) for link in BROKEN),
        ("site/stub.html", "site/lost.html"),
    ]
    assert (result.unchecked, paths(other.page_visits)) == ([], ["/"])


@pytest.mark.slow
def test_a_folder_that_is_served_under_a_path(start, tmp_path):
    files = {"a.html": anchors("/project/", "/project", "/a.html"), "old.html": anchors("no")}
    write(tmp_path / "site", files | {"index.html": ""})
    result = checked(start, "site", "--prefix", "project", "--exclude", "^site/old")
    assert result.broken == ["/a.html"]


class Unplugged:
    """A download handler that opens no connection, and notes what it is asked for."""

    lazy = False

    async def download_request(self, request):
        with Path("asked").open("a") as file:
            print(request.url, file=file)
        return Response(request.url)

    async def close(self):
        pass


@pytest.mark.slow
def test_no_setting_lets_a_folders_address_reach_the_network(web, start, tmp_path):
    other = web.site("other.test")
    write(tmp_path / "site", {"index.html": anchors("no", other.url())})
    handlers = json.dumps(dict.fromkeys(("http", "https"), f"{__name__}.Unplugged"))
    own = "-s", f"DOWNLOAD_HANDLERS={handlers}", "-s", "DOWNLOADER_MIDDLEWARES={}"
    assert checked(start, "site", *own).broken == ["no"]
    assert (tmp_path / "asked").read_text().split() == [other.url("/robots.txt"), other.url()]


@pytest.mark.parametrize("path", ["../a.html", "%2e%2e/a.html", "/{outside}", "%00", "x" * 300])
def test_a_url_leads_to_no_file_outside_the_folder(tmp_path, path):
    write(tmp_path, {"a.html": "", "site/index.html": ""})
    folder = Folder(tmp_path / "site", "/", bool)
    assert folder.answer(folder.url + path.format(outside=tmp_path / "a.html")).status == 404


@pytest.mark.parametrize(
    ("seed", "words"),
    [
        ("lost/folder", "neither a folder nor a URL"),
        ("empty", "has no HTML file"),
        ("a.html", "Give its folder"),
        ("ftp://a.test/", "not http or https"),
        ("--seeds=lost.txt", "lost.txt"),
    ],
)
def test_bad_input_gets_one_line(command, tmp_path, monkeypatch, seed, words):
    monkeypatch.chdir(write(tmp_path, {"empty/a.txt": "", "a.html": ""}))
    assert words in command.error("links", seed, code=2)
