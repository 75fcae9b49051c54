"""The PostgreSQL in a job's folder."""

import os
import signal
import stat
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import pytest

from scrapy_visitstate.stores.errors import StoreRefused
from scrapy_visitstate.stores.folders import SERVER
from scrapy_visitstate.stores.postgres import keeper, server
from scrapy_visitstate.stores.postgres.location import Database
from scrapy_visitstate.stores.postgres.server import PrivateServer
from scrapy_visitstate.stores.postgres.session import Session
from tests.launch.conftest import server_runs, wait_until


def ask(url, query):
    with closing(Session(Database(url))) as db:
        return db.one(query)


def keeper_of(home):
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if f"keeper.py\0{home}\0".encode() in path.read_bytes():
                return int(path.parent.name)
    return None


def test_its_programs_get_a_valid_locale(postgres_programs, tmp_path, monkeypatch):
    """Only on macOS does it fail without one, and the server hides the variable once it runs."""
    locales, call = {}, subprocess.call

    def note_locale(command, **options):
        locales[Path(command[0]).name] = options["env"].get("LC_ALL")
        return call(command, **options)

    monkeypatch.setattr(subprocess, "call", note_locale)
    monkeypatch.setenv("LC_ALL", "no_SUCH.locale")
    with closing(PrivateServer(tmp_path)) as private:
        assert ask(private.start(), "SELECT 1") == 1
    assert (locales["initdb"], locales["pg_ctl"]) == ("C", "C")


def test_it_is_private_and_runs_while_it_is_used(postgres_programs, tmp_path, monkeypatch):
    job = tmp_path / ("é" * 60)
    home = job / SERVER
    monkeypatch.setenv("PGPORT", "1")
    monkeypatch.setenv("PGHOSTADDR", "not an address")
    with closing(PrivateServer(job)) as first, closing(PrivateServer(job)) as second:
        url = first.start()
        assert ask(url, "SHOW listen_addresses") == ""
        [socket] = (path for path in home.glob("data/.*") if path.is_socket())
        assert [stat.S_IMODE(path.stat().st_mode) for path in (home, socket)] == [0o700, 0o700]
        assert home.stat().st_uid == os.geteuid()
        ask(url, "CREATE TABLE public.kept AS SELECT 7")

        for pid in (keeper_of(home), int(keeper.server_facts(home)[0])):
            os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not server_runs(job))
        first.start_if_dead()
        assert keeper_of(home)

        with monkeypatch.context() as patch:  # As on a system other than Linux.
            patch.setattr(server, "_DESCRIPTORS", tmp_path / "missing")
            url = second.start()
        first.close()
        assert ask(url, "SELECT * FROM public.kept") == 7
    assert not server_runs(job)

    with (home / "data/postgresql.conf").open("a") as settings:
        settings.write("shared_buffers = many\n")
    with closing(PrivateServer(job)) as broken:
        with pytest.raises(StoreRefused, match=r"does not start\. Its log ends: .*shared_buffers"):
            broken.start()
        (home / "data/PG_VERSION").write_text("99\n")
        with pytest.raises(StoreRefused, match=r"made by PostgreSQL 99, and only \d+"):
            broken.start()
