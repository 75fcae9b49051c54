"""What has been released stays. A removal or a renaming fails here, and an addition passes."""

import gzip
import inspect
import pickle
import pkgutil
import re
from dataclasses import fields, is_dataclass
from importlib import import_module
from importlib.metadata import entry_points
from inspect import Parameter
from operator import attrgetter
from pathlib import Path
from typing import get_args, get_type_hints

import pytest
from scrapy import Spider
from scrapy.commands import ScrapyCommand
from scrapy.crawler import Crawler
from scrapy.utils.misc import load_object

import scrapy_visitstate
from scrapy_visitstate import Scope, Task, TaskSpider, exceptions, get_frontier, seeds
from scrapy_visitstate.features.revisits.record import RevisitSnapshot
from tests import released
from tests.control.command import Command, dashboard_of
from tests.support.settings import read_settings
from tests.test_docs import SETTINGS, rows, strings_in_source

RECORDED_JOB = Path(__file__).parent / "recorded/version-1.sqlite3.gz"
ANY_NUMBER = Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD


def missing(names, present):
    return set(names.split()) - set(present)


def public(path):
    return attrgetter(path)(scrapy_visitstate)


def attributes_of(cls):
    return {*dir(cls), *(field.name for field in (fields(cls) if is_dataclass(cls) else ()))}


def kind_of(function):
    if inspect.isasyncgenfunction(function):
        return "async for"
    return "async def" if inspect.iscoroutinefunction(function) else "def"


def check_signature(function, text):
    """Every call that fitted the text fits the function, and means the same."""
    kind, _, parameters = text[:-1].partition("(")
    assert kind_of(function) == kind
    old = inspect.signature(eval(f"lambda {parameters}: None")).parameters
    new = inspect.signature(function).parameters
    for place, (name, was) in enumerate(old.items()):
        assert name in new
        assert new[name].kind == was.kind, name
        if was.kind is Parameter.POSITIONAL_OR_KEYWORD:
            assert list(new).index(name) == place, name
        if was.default is ...:
            assert new[name].default is not Parameter.empty, name
        elif was.default is not Parameter.empty:
            assert new[name].default == was.default, name
    for name in new.keys() - old.keys():
        assert new[name].default is not Parameter.empty or new[name].kind in ANY_NUMBER, name


def check_shape(value, shape):
    if isinstance(shape, list):
        assert isinstance(value, list)
        assert value, "The job has nothing to show these fields with"
        for each in value:
            check_shape(each, shape[0])
    else:
        assert missing(shape, value.keys()) == set()


@pytest.fixture
def handle():
    return get_frontier(Crawler(Spider, {"SCHEDULER": "scrapy_visitstate.Scheduler"}))


@pytest.fixture
def command(tmp_path, capsys):
    """For a stopped job with some of everything."""
    command = Command(tmp_path / "job", capsys)
    command.folder.mkdir()
    (command.folder / "visitstate.sqlite3").write_bytes(gzip.decompress(RECORDED_JOB.read_bytes()))
    return command


@pytest.mark.parametrize("name", released.MODULES)
def test_names(name):
    module, names = import_module(f"scrapy_visitstate{name}"), released.MODULES[name]
    assert missing(names, getattr(module, "__all__", dir(module))) == set()
    assert len({id(getattr(module, each)) for each in names.split()}) == len(names.split())


@pytest.mark.parametrize("base", released.EXCEPTIONS)
def test_exceptions(base):
    for name in released.EXCEPTIONS[base].split():
        cls = getattr(exceptions, name)
        assert issubclass(cls, load_object(base)), name
        # Stats, logs and pickles have these.
        assert (cls.__module__, cls.__name__) == ("scrapy_visitstate.exceptions", name)
        if issubclass(cls, exceptions.RequestRefused):
            assert attrgetter("origin", "reason")(cls("a", "b")) == ("a", "b")


def test_classes_keep_their_bases():
    assert issubclass(seeds.SeedFileError, Exception)
    assert issubclass(TaskSpider, Spider)


@pytest.mark.parametrize("path", released.SIGNATURES)
def test_signature(path):
    check_signature(public(path), released.SIGNATURES[path])


@pytest.mark.parametrize("names", released.HANDLE)
def test_methods_of_the_handle(handle, names):
    for name in names.split():
        check_signature(getattr(handle, name), released.HANDLE[names])


@pytest.mark.parametrize("path", released.ATTRIBUTES)
def test_attributes(path):
    assert missing(released.ATTRIBUTES[path], attributes_of(public(path))) == set()


def test_fields_of_the_answers(handle):
    def returned_by(function):
        return get_type_hints(function, localns={"RevisitSnapshot": RevisitSnapshot})["return"]

    queue = get_args(returned_by(handle.queues))[0]
    for cls, names in [
        (queue, released.QUEUE),
        (returned_by(handle.why), released.EXPLANATION),
        (get_args(returned_by(handle.revisit))[0], released.REVISIT),
        (get_args(returned_by(Task.results.fget))[1], released.RESULT),
    ]:
        assert missing(names, attributes_of(cls)) == set()
    for state in released.STATES.split():
        assert get_type_hints(queue)["state"](state) == state


@pytest.mark.parametrize("names", [released.LINK, released.PAGE])
def test_fields_of_what_only_a_crawl_hands_out(names):
    """No public path leads to these classes, so any class of the package will do."""
    modules = pkgutil.walk_packages(scrapy_visitstate.__path__, "scrapy_visitstate.")
    assert any(
        not missing(names, attributes_of(cls))
        for module in modules
        for cls in vars(import_module(module.name)).values()
        if isinstance(cls, type)
    )


def test_defaults_of_a_task_that_its_signature_does_not_show():
    task = Task("a.test")
    chains = task.link_classifiers, task.link_filters, task.page_classifiers, task.page_filters
    assert (task.meta, [list(chain) for chain in chains]) == ({}, [[]] * 4)
    assert missing("jpg mp3 mp4 zip gz doc pdf css js woff2", task.skip_extensions) == set()


def test_scopes_and_their_pickles():
    assert {name: Scope[name] for name in released.SCOPES} == released.SCOPES
    for loaded, name in zip(pickle.loads(released.PICKLED_SCOPES), released.SCOPES, strict=True):
        assert loaded is Scope[name]


def test_settings_and_their_defaults():
    assert {name: SETTINGS[f"VISITSTATE_{name}"] for name in released.SETTINGS} == released.SETTINGS


@pytest.mark.parametrize(("setting", "options"), released.OPTIONS.items(), ids=released.OPTIONS)
def test_options_of_settings(setting, options):
    assert read_settings({f"VISITSTATE_{setting}": options}) != read_settings({})


def test_words():
    words = strings_in_source(r"\w+")
    lost = {kind: missing(names, words) for kind, names in released.WORDS.items()}
    assert lost == {kind: set() for kind in released.WORDS}


def test_stats():
    """``test_docs`` holds this table to the source."""
    listed = (
        stat.partition("/")[2].partition("<")[0] for stat in rows("reference/crawl.md", "Stats")
    )
    assert missing(released.STATS, listed) == set()


def test_entry_point():
    """An installed copy keeps naming this path until it is installed again."""
    [entry] = entry_points(group="scrapy.commands", name="visitstate")
    assert entry.value == "scrapy_visitstate.control.command:Command"
    assert issubclass(entry.load(), ScrapyCommand)


@pytest.mark.parametrize("name", released.FLAGS)
def test_flags_and_their_choices(tmp_path, capsys, monkeypatch, name):
    monkeypatch.setenv("NO_COLOR", "1")
    result = Command(tmp_path, capsys).run(name, "--help")
    assert result.code == 0
    flags = re.findall(r"(?:^  |, )(--?[\w-]+)", result.out, flags=re.MULTILINE)
    assert missing(f"{released.COMMON_FLAGS} {released.FLAGS[name]}", flags) == set()
    choices = dict(re.findall(r"^  (--[\w-]+)? ?\{(.*?)\}", result.out, flags=re.MULTILINE))
    for (owner, flag), values in released.CHOICES.items():
        if owner == name:
            assert missing(values, choices[flag].split(",")) == set()


@pytest.mark.parametrize("line", released.JSON)
def test_json(command, line):
    check_shape(command.json(*line.split()), released.JSON[line])


def test_dashboard(command):
    with dashboard_of(command.folder) as dashboard:
        assert dashboard.url.endswith(f"/?token={dashboard.token}")
