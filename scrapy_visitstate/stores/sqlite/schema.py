"""The format of the database. Version n is what the first n migrations make.

A released migration never changes: a change of format is a new one at the end.
"""

APPLICATION_ID = int.from_bytes(b"VSta", "big")

MIGRATIONS = (
    """
    -- JSON values: the run, the clock, the counters.
    CREATE TABLE meta (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;

    CREATE TABLE queues (
        id INTEGER PRIMARY KEY,
        host TEXT NOT NULL,
        site TEXT NOT NULL,
        slot TEXT NOT NULL,
        exempt INTEGER NOT NULL,
        grp TEXT NOT NULL,
        size INTEGER NOT NULL DEFAULT 0,
        -- Its place in line; -1 while its host is claimed; NULL if it has nothing to fetch.
        due INTEGER,
        -- The request that joined it last.
        last INTEGER,
        UNIQUE (host, site, slot, exempt, grp)
    );
    CREATE INDEX line ON queues (due) WHERE due IS NOT NULL;

    -- Only appended to, and deleted from. Each row is in one of ranks_*, calendar and shelf.
    CREATE TABLE requests (
        id INTEGER PRIMARY KEY,
        priority INTEGER NOT NULL,
        sequence INTEGER NOT NULL,
        key BLOB NOT NULL,
        flags INTEGER NOT NULL,
        url TEXT NOT NULL,
        failures TEXT,
        revisit_key BLOB,
        -- NULL if the request could not be stored, and lives in the crawl's memory.
        payload BLOB,
        queue INTEGER NOT NULL
    );
    CREATE INDEX unstored ON requests (id) WHERE payload IS NULL;

    CREATE TABLE ranks_new (
        queue INTEGER, urgency INTEGER, sequence INTEGER, request INTEGER NOT NULL,
        PRIMARY KEY (queue, urgency, sequence)
    ) WITHOUT ROWID;
    CREATE TABLE ranks_old (
        queue INTEGER, urgency INTEGER, sequence INTEGER, request INTEGER NOT NULL,
        PRIMARY KEY (queue, urgency, sequence)
    ) WITHOUT ROWID;

    -- A row of seen_new overrides one of seen_old.
    CREATE TABLE seen_new (key BLOB PRIMARY KEY, request INTEGER, fate TEXT) WITHOUT ROWID;
    CREATE TABLE seen_old (key BLOB PRIMARY KEY, request INTEGER, fate TEXT) WITHOUT ROWID;

    CREATE TABLE calendar (
        request INTEGER PRIMARY KEY,
        queue INTEGER NOT NULL,
        recurring INTEGER NOT NULL,
        due REAL NOT NULL
    );
    CREATE INDEX calendar_by_due ON calendar (recurring, due);
    CREATE INDEX calendar_by_queue ON calendar (queue);

    CREATE TABLE shelf (request INTEGER PRIMARY KEY, queue INTEGER NOT NULL, name TEXT NOT NULL);
    CREATE INDEX shelf_by_name ON shelf (name, queue);

    CREATE TABLE hosts (name TEXT NOT NULL UNIQUE, trouble TEXT, state TEXT NOT NULL);
    CREATE INDEX troubled ON hosts (trouble) WHERE trouble IS NOT NULL;

    CREATE TABLE notes (
        book TEXT, key TEXT, text TEXT NOT NULL, PRIMARY KEY (book, key)
    ) WITHOUT ROWID;

    CREATE TABLE robots (
        host TEXT NOT NULL, origin TEXT NOT NULL, rules BLOB NOT NULL, UNIQUE (host, origin)
    );
    """,
    """
    -- The crawl log. stores/log_columns.py explains the columns.
    CREATE TABLE log (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        start INTEGER NOT NULL, duration INTEGER,
        prefix TEXT, host TEXT NOT NULL, rest TEXT, url_hash INTEGER NOT NULL, method TEXT,
        outcome TEXT, final INTEGER NOT NULL, address TEXT, status INTEGER, failure TEXT,
        detail TEXT, bytes INTEGER, content_type TEXT, attempt INTEGER, depth INTEGER,
        found_on TEXT, redirect TEXT, task TEXT, worker TEXT, change TEXT, request INTEGER
    );
    CREATE INDEX log_by_url ON log (id >> 14, url_hash);
    CREATE INDEX log_by_host ON log (id >> 14, host);
    CREATE INDEX log_by_outcome ON log (id >> 14, outcome) WHERE outcome IS NOT NULL;
    CREATE INDEX log_by_status ON log (id >> 14, status) WHERE status <> 200;
    CREATE INDEX log_by_task ON log (id >> 14, task) WHERE task IS NOT NULL;
    CREATE INDEX log_by_request ON log (request) WHERE request IS NOT NULL;
    -- One row for each block that is full.
    CREATE TABLE log_blocks (block INTEGER PRIMARY KEY, first_start INTEGER, last_start INTEGER);
    -- Of the queue's host. stores/host_index.py explains them.
    ALTER TABLE queues ADD pages INTEGER;
    ALTER TABLE queues ADD failures INTEGER;
    ALTER TABLE queues ADD step REAL;
    ALTER TABLE queues ADD asleep REAL;
    ALTER TABLE queues ADD address BLOB;
    ALTER TABLE queues ADD marks TEXT;
    -- stores/sqlite/line.py explains it.
    ALTER TABLE queues ADD rank REAL;
    CREATE INDEX ranked_line ON queues (rank, due) WHERE rank IS NOT NULL;
    -- The store fills them in when it finds this.
    INSERT INTO meta SELECT 'unindexed', 'true' FROM meta WHERE name = 'run';
    INSERT INTO notes SELECT 'bulletin', 'unlogged', 'true' FROM meta WHERE name = 'run';
    """,
)
