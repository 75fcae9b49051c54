"""Mistakes get one line and a non-zero exit."""

import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from scrapy_visitstate.stores.sqlite.files import DATABASE
from scrapy_visitstate.stores.sqlite.inbox import INBOX
from tests.control.command import make_job, pages


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "Name a sub-command: status,"),
        ("stats", "no sub-command 'stats' (did you mean status?)"),
        ("--jobdir job status", "The sub-command comes before --jobdir"),
        ("status --jsno", "no option --jsno (did you mean --json?)"),
        ("delete * --dry", "no option --dry (did you mean --dry-run?)"),
        ("freeze a.test --dry-run", "no option --dry-run"),
        ("delete a b", "'b' is one argument too many"),
        ("delete ( --regex", "'(' is not a regular expression"),
        ("freeze", "required: host"),
        ("freeze a.test:80", "neither a host name nor an origin"),
        ("purge file:///a", "no host"),
        ("snooze a.test soon", "'soon' is not a time"),
        ("snooze a.test 0", "'0' is not a time"),
        ("snooze a.test inf", "'inf' is not a time"),
        ("hosts --state dead", "invalid choice: 'dead'"),
        ("hosts --limit -1", "'-1' is not a whole number"),
        ("hosts --address a.test", "--address takes an IP address"),
        ("dashboard --port 70000", "from 0 to 65535"),
        ("why word", "'word' cannot be requested"),
        ("status -s JOBDIR", "-s takes NAME=VALUE"),
        ("status --jobdir=", "Name the job's folder"),
        ("export -o all.json", "name the file .jsonl"),
    ],
)
def test_misuse(command, words, message):
    make_job(command.folder, pages("a.test", 2))
    assert message in command.error(*words.split(), code=2)
    assert command.queued() == pages("a.test", 2)


def test_the_job_is_named_by_the_option_or_by_a_setting(command):
    make_job(command.folder, pages("a.test", 2))
    folder = str(command.folder)
    for result in (
        command.run("status", JOBDIR=folder),
        command.run("status", "--jobdir", folder, JOBDIR="other"),
        command.run("status", "-s", f"JOBDIR={folder}", JOBDIR="other"),
        command.run("-s", f"JOBDIR={folder}", "status"),
    ):
        assert "2 queued" in result.out
    assert "--jobdir DIR" in command.run("status").err


def test_help_and_docs_name_the_same_sub_commands_and_options(command):
    manual = (Path(__file__).parents[2] / "docs/reference/command.md").read_text(encoding="utf-8")
    names = re.findall(r"^    (\w+)\s", command.run("--help").out, flags=re.MULTILINE)
    assert {"status", "dashboard"} < set(names)
    assert [name for name in names if f"| `{name}" not in manual] == []
    options = {o for name in names for o in re.findall(r"--[\w-]+", command.run(name, "-h").out)}
    assert options == set(re.findall(r"--\w[\w-]*", manual))


def test_folders_that_hold_no_usable_job(command):
    assert "There is no folder" in command.error("freeze", "a.test")
    command.folder.touch()
    assert "is not a folder" in command.error("status")
    command.folder.unlink()
    command.folder.mkdir()
    assert "No crawl with scrapy-visitstate has run" in command.error("dashboard")
    assert list(command.folder.iterdir()) == []
    (command.folder / "requests.queue").mkdir()
    (seeds := command.folder.parent / "seeds.txt").write_text("a.test")
    assert "Scrapy's own scheduler" in command.error("add", seeds)
    (command.folder / "requests.queue").rmdir()
    (command.folder / DATABASE).write_text("not a database")
    assert "is damaged" in command.error("status")


def test_newer_format_and_damaged_inbox_are_refused(command):
    make_job(command.folder, pages("a.test", 1))
    (command.folder / INBOX).write_text("not a database, and long enough to be taken for one")
    assert f"{INBOX} is damaged" in command.error("freeze", "a.test")
    with closing(sqlite3.connect(command.folder / DATABASE)) as db:
        db.execute("PRAGMA user_version = 99")
    assert "has format version 99" in command.error("status")


def test_the_launcher_and_the_metrics_are_loaded_only_when_used():
    script = """
import sys
from scrapy_visitstate.control.cli.main import sub_commands
assert "run" in sub_commands()
print(*(name for name in sys.modules if "launcher" in name or "prometheus" in name))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []


def test_other_scrapy_commands_load_only_the_entry_point():
    script = """
import sys, scrapy_visitstate.control.command
print(*sorted(name for name in sys.modules if name.startswith("scrapy_visitstate")))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == [
        "scrapy_visitstate",
        "scrapy_visitstate.control",
        "scrapy_visitstate.control.command",
    ]
