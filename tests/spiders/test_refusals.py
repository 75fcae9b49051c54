"""Bad input gets one line, before anything is fetched or written."""

from threading import Event

import pytest

from scrapy_visitstate.spiders import harness
from scrapy_visitstate.spiders.folder import RESULTS, claim_folder
from scrapy_visitstate.spiders.plan import Plan
from tests.spiders.running import Running
from tests.support.behaviours import page, status, when


@pytest.fixture
def refusal(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(harness, "AsyncCrawlerProcess", None)

    def refusal(words, code):
        before = sorted(tmp_path.rglob("*"))
        line = command.error(*words.split(), code=code)
        assert sorted(tmp_path.rglob("*")) == before
        return line

    return refusal


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ("--out o", 2, "Give a URL"),
        ("a.test", 2, "--out"),
        ("ftp://a.test --out o", 2, "the scheme is ftp"),
        ("http://me:secret@a.test --out o", 2, "Give the URL without them"),
        ("a.test --out o --exclude *.pdf", 2, "not a regular expression"),
        ("a.test --out o --depth -1", 2, "not a whole number"),
        ("a.test --out o -s JOBDIR=j", 2, "keeps its job in --out"),
        ("--seeds none.txt --out o", 1, "Cannot read none.txt"),
    ],
)
def test_a_wrong_command_line(refusal, words, code, message):
    line = refusal(f"changes {words}", code)
    assert message in line
    assert "secret" not in line


def test_a_folder_that_holds_something_else(refusal, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "such as notes.txt" in refusal("changes a.test --out .", 1)
    assert "is a file" in refusal("changes a.test --out notes.txt", 1)
    assert "cannot be used" in refusal("changes a.test --out notes.txt/x", 1)

    claim_folder("crawl", Plan(["https://a.test/"], tmp_path / "c"))
    assert "belongs to the command crawl" in refusal("changes a.test --out c", 1)
    claim_folder("changes", Plan(["https://a.test/"], tmp_path / "w", depth=0))
    assert "other seeds: https://a.test/" in refusal("changes b.test --out w --depth 0", 1)
    assert "begun with --depth 0" in refusal("changes a.test --out w", 1)
    assert "with no --exclude" in refusal("changes a.test --out w --depth 0 --exclude x", 1)
    (tmp_path / "w/visitstate.json").write_text("[]")
    assert "damaged" in refusal("changes a.test --out w", 1)


def test_a_missing_extra(refusal, monkeypatch):
    monkeypatch.setattr(harness, "find_spec", lambda name: None if name == "warcio" else name)
    assert "pip install warcio" in refusal("crawl a.test --out o", 1)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "code"), [("crawl", 1), ("changes", 1), ("links", 2)])
def test_a_mistyped_seed_does_not_keep_the_folder(web, start, tmp_path, name, code):
    site = web.site("a.test", {"/dcos/": status(404), "/docs/": page("/docs/")})
    flags = "--out", "out", "--delay", "0"
    start(name, site.url("/dcos/"), *flags).wait(code)
    start(name, site.url("/docs/"), *flags).wait()
    assert "dcos" not in (tmp_path / "out" / RESULTS[name]).read_text()
    assert "other seeds" in start(name, site.url("/dcos/"), *flags).wait(code).err


@pytest.mark.slow
def test_a_second_run_on_the_folder_is_refused(web, start, tmp_path):
    release = Event()
    site = web.site("a.test", {"/": when(release.is_set, page())})
    words = "changes", site.url(), "--out", tmp_path / "out", "--delay", "0"
    first = start(*words).signal_when(lambda: site.visits_to("/"), 0)
    (tmp_path / "second").mkdir()
    second = Running(web, tmp_path / "second", *words).wait(1)
    release.set()
    assert "give --out another folder" in second.err
    assert "Noted 1 page" in first.wait().out
