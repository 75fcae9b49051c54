"""A throwaway PostgreSQL on a loopback port."""

import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg

from scrapy_visitstate.stores.postgres.location import Database, Location

PASSWORD = "s3cret-w0rd"
MISSING = (
    "PostgreSQL's server programs were not found. Install them, as with "
    "'apt-get install postgresql' or 'brew install postgresql', and have initdb on PATH."
)
START_TIMEOUT = 120


def find_programs():
    """The folder that has initdb. Debian keeps it off PATH."""
    if (initdb := shutil.which("initdb")) is not None:
        return Path(initdb).resolve().parent
    return max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=Path()).parent


def is_installed():
    return (find_programs() / "initdb").exists()


class Server:
    def __init__(self, folder, programs, settings):
        self.programs = programs
        self._data = folder / "data"
        self._log = folder / "log"
        self._settings = settings
        self._names = (f"crawl{number}" for number in itertools.count())
        self.as_user = {"cwd": folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            self.as_user |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        (folder / "password").write_text(PASSWORD)
        (folder / "password").chmod(0o644)
        options = ["-U", "crawler", "--pwfile", "password", "-A", "scram-sha-256", "-E", "UTF8"]
        subprocess.run(
            [programs / "initdb", self._data, *options, "--no-locale", "--no-sync"],
            check=True,
            capture_output=True,
            **self.as_user,
        )
        # On an address of its own, nothing takes the port while the server is down.
        # The address follows from the port, which this socket keeps from other servers.
        self.reservation = socket.create_server(("127.0.0.1", 0))
        self.port = self.reservation.getsockname()[1]
        self.address = "127.0.{}.{}".format(*divmod(self.port, 256))
        self.url = f"postgresql://crawler:{PASSWORD}@{self.address}:{self.port}/postgres"
        self.process = None

    def new_crawl(self):
        return Location(Database(self.url), next(self._names))

    def run(self, statement, *values, crawl=None):
        with psycopg.connect(self.url, autocommit=True) as db:
            if crawl is not None:
                db.execute(f'SET search_path = "{crawl.schema}"')
            cursor = db.execute(statement, values or None)
            return cursor.fetchall() if cursor.description else None

    def start(self):
        settings = {"listen_addresses": self.address, "port": self.port, **self._settings}
        options = [f"--{name}={value}" for name, value in settings.items()]
        with self._log.open("a") as log:
            self.process = subprocess.Popen(
                [self.programs / "postgres", "-D", self._data, "-k", "", *options],
                stderr=log,
                **self.as_user,
            )
        deadline = time.monotonic() + START_TIMEOUT
        while True:
            try:
                self.run("SELECT 1")
                return
            except psycopg.OperationalError:
                assert self.process.poll() is None, self.log
                assert time.monotonic() < deadline, self.log
                time.sleep(0.05)

    def crash(self):
        """Stop at once, with no checkpoint, as in a failure."""
        if self.process is not None:
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait(START_TIMEOUT)
            self.process = None

    @contextmanager
    def frozen(self):
        """Its connections stay open, and nothing answers on them."""
        query = "SELECT pid FROM pg_stat_activity WHERE application_name LIKE 'visitstate%'"
        pids = [self.process.pid, *(pid for (pid,) in self.run(query))]
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            for pid in pids:
                os.kill(pid, signal.SIGCONT)

    @property
    def log(self):
        return self._log.read_text()


@contextmanager
def throwaway(**settings):
    # Not pytest's folder, which only its owner may enter.
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:
        server = Server(Path(folder), find_programs(), {"fsync": "off", **settings})
        try:
            server.start()
            yield server
        finally:
            server.crash()
            server.reservation.close()
