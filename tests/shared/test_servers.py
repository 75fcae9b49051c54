"""Databases as people really set them up: with a standby, a publication or a pooler."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import closing, contextmanager

import psycopg
import pytest

from scrapy_visitstate.stores.errors import StoreRefused
from scrapy_visitstate.stores.postgres import session
from scrapy_visitstate.stores.postgres.location import Database
from scrapy_visitstate.stores.postgres.session import Connection, Session
from tests.shared.cluster import pause
from tests.support import postgres_server
from tests.support.postgres_server import PASSWORD


def test_worker_waits_for_the_primary_and_leaves_the_standby_alone(web, fragile_cluster):
    cluster, site = fragile_cluster, web.site()
    with postgres_server.throwaway(default_transaction_read_only="on") as standby:
        primary = cluster.server.url.removesuffix("/postgres")
        url = f"{primary},{standby.address}:{standby.port}/postgres"
        worker = cluster.add(site.urls(20), VISITSTATE_STORE=url, DOWNLOAD_DELAY=0.1)
        worker.wait_until(lambda: len(site.visits) > 3)
        cluster.server.crash()
        pause(worker, 2)
        cluster.server.start()
        assert worker.wait().reason == "finished"
    assert sorted(set(worker.fetched)) == sorted(site.urls(20))


def test_connection_that_has_become_read_only_is_replaced(postgres):
    troubles = []
    with closing(Connection(lambda: Session(Database(postgres.url)), 30, troubles.append)) as db:
        db.session.run("SET default_transaction_read_only = on")
        db.submit(lambda each: each.run("CREATE TEMPORARY TABLE written ()")).result(30)
    assert ["read-only" in str(trouble) for trouble in troubles] == [True]


def test_database_that_publishes_all_tables(web, fragile_cluster):
    fragile_cluster.server.run("CREATE PUBLICATION everything FOR ALL TABLES")
    sites = web.sites(4)
    fragile_cluster([site.url() for site in sites], count=2)
    assert len(fragile_cluster.fetched) == 4


def test_server_that_is_too_old_is_refused(postgres, monkeypatch):
    monkeypatch.setattr(session, "MIN_VERSION", 99)
    with pytest.raises(StoreRefused, match=r"is PostgreSQL \d+, but 99 or later is needed"):
        Session(Database(postgres.url))


@contextmanager
def pooler(server, mode):
    if not (program := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")):
        (pytest.fail if os.environ.get("REQUIRE_SERVERS") else pytest.skip)("No pgbouncer")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    folder = server.as_user["cwd"]
    (folder / "users").write_text(f'"crawler" "{PASSWORD}"')
    (folder / f"{mode}.ini").write_text(
        f"[databases]\n* = host={server.address} port={server.port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = scram-sha-256\nauth_file = users\npool_mode = {mode}\n"
    )
    url = server.url.replace(f"{server.address}:{server.port}", f"127.0.0.1:{port}")
    with subprocess.Popen(
        [program, f"{mode}.ini"], stderr=subprocess.DEVNULL, **server.as_user
    ) as process:
        try:
            while process.poll() is None and not _answers(url):
                time.sleep(0.05)
            yield url
        finally:
            process.kill()


def _answers(url):
    try:
        psycopg.connect(url).close()
    except psycopg.OperationalError:
        return False
    return True


def test_pooler_must_be_in_session_mode(web, cluster):
    url = web.site().url()
    with pooler(cluster.server, "transaction") as store:
        error = cluster.add([url], VISITSTATE_STORE=store).wait(check=False).error
    assert (error.name, "pooler in transaction mode" in error.message) == (
        "ConfigurationError",
        True,
    )
    with pooler(cluster.server, "session") as store:
        assert cluster.add([url], VISITSTATE_STORE=store).wait().fetched == [url]
