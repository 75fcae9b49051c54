"""A real nginx on loopback, and what its log has seen."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from tests.support.tls import key_and_certificate

PROGRAM = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
CONFIGURATION = """
daemon off; master_process off; pid pid; error_log error.log;
events {{ worker_connections 2048; }}
http {{
    {temporary}
    log_format visits '$msec $status $host $connection $request_uri';
    access_log access.log visits;
    default_type text/html;
    ssl_certificate server.pem; ssl_certificate_key server.pem;
    {http}
    server {{ listen {address}:{port} {listen}; root pages; {server} }}
}}
"""


class Nginx:
    def __init__(self, folder, port):
        self.folder, self.port = folder, port

    def plant(self, count):
        """Make pages that have no links, and return their paths."""
        for number in range(count):
            (self.folder / "pages" / str(number)).write_text(f"<p>Page {number}")
        return [f"/{number}" for number in range(count)]

    @property
    def visits(self):
        rows = map(str.split, (self.folder / "access.log").read_text().splitlines())
        return [
            SimpleNamespace(end=float(end), status=int(status), host=host, path=path)
            for end, status, host, _, path in rows
        ]


@contextmanager
def nginx(*, http="", listen="", server="", address="127.0.0.1"):
    with socket.create_server((address, 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
        parts = {"http": http, "listen": listen, "server": server, "address": address, "port": port}
        temporary = "".join(f"{kind}_temp_path temp;" for kind in kinds)
        (folder / "nginx.conf").write_text(CONFIGURATION.format(temporary=temporary, **parts))
        (folder / "server.pem").write_bytes(key_and_certificate())
        (folder / "pages").mkdir()
        command = [PROGRAM, "-p", folder, "-c", "nginx.conf", "-e", "error.log"]
        with subprocess.Popen(command) as process:
            try:
                while not (folder / "pid").exists():
                    assert process.poll() is None, (folder / "error.log").read_text()
                    time.sleep(0.02)
                yield Nginx(folder, port)
            finally:
                process.kill()
