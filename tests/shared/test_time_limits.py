"""A role's ``statement_timeout`` does not cut short the long work that is done once."""

from contextlib import closing

import pytest

from scrapy_visitstate.stores.postgres import schema
from scrapy_visitstate.stores.postgres.backend import PostgresBackend
from scrapy_visitstate.stores.postgres.location import Database, Location
from scrapy_visitstate.stores.postgres.session import Session
from tests.support.postgres_server import PASSWORD

LIMIT = "10min"
# Each of these fails under a limit, so the tests need no statement that is really slow.
REFUSE = f"""
    IF current_setting('statement_timeout') = '{LIMIT}' THEN RAISE 'the limit is in force'; END IF
"""
TRAPS = f"""
    CREATE FUNCTION on_truncate() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN {REFUSE}; RETURN NULL; END $$;
    CREATE TRIGGER trap BEFORE TRUNCATE ON seen EXECUTE FUNCTION on_truncate();
    CREATE FUNCTION on_index(bigint) RETURNS bigint IMMUTABLE LANGUAGE plpgsql
        AS $$ BEGIN {REFUSE}; RETURN $1; END $$;
    CREATE TABLE indexed AS SELECT 1::bigint AS number;
    CREATE INDEX ON indexed (on_index(number));
    CREATE FUNCTION on_drop() RETURNS event_trigger LANGUAGE plpgsql
        AS $$ BEGIN {REFUSE}; END $$;
    CREATE EVENT TRIGGER trap ON ddl_command_start WHEN TAG IN ('DROP SCHEMA')
        EXECUTE FUNCTION on_drop();
"""


@pytest.fixture
def limited(fragile_cluster):
    """The crawl's place, as a role that has a limit."""
    server = fragile_cluster.server
    server.run(f"CREATE ROLE limited SUPERUSER LOGIN PASSWORD '{PASSWORD}'")
    server.run(f"ALTER ROLE limited SET statement_timeout = '{LIMIT}'")
    url = fragile_cluster.settings["VISITSTATE_STORE"] = server.url.replace("crawler", "limited")
    return Location(Database(url), fragile_cluster.location.crawl)


def test_long_work_is_done_with_no_limit(web, fragile_cluster, limited):
    cluster, site = fragile_cluster, web.site()
    first, *others = schema.MIGRATIONS
    with closing(Session(limited.database, limited.schema)) as db:
        schema.prepare(db, limited, (f"{first}; {TRAPS}", *others))
        assert db.one("SHOW statement_timeout") == LIMIT

    for _ in range(2):
        cluster([site.url()], VISITSTATE_RESTART_FINISHED=True)
    assert len(site.visits) == 2

    backend = PostgresBackend(limited.database, limited.crawl)
    with closing(backend.inspect()) as archive:
        assert archive.reset()
        assert archive.compact()
    assert backend.drop()
