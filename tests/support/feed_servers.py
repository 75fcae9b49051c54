"""An FTP server and an S3 server on loopback. Each runs in a process of its own."""

import socket
import subprocess
import sys
import time
from contextlib import contextmanager

KEYS = {"aws_access_key_id": "key", "aws_secret_access_key": "secret", "region_name": "us-east-1"}


@contextmanager
def serving(*command):
    """Yield the port, which takes the place of PORT in the command."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words = [sys.executable, "-m", *(str(word).replace("PORT", str(port)) for word in command)]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while True:
                assert process.poll() is None, f"{command[0]} has not started"
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.05)
            yield port
        finally:
            process.kill()


class Folder:
    """Like the two servers, it has the start of its URIs, its settings, and its files by name."""

    settings = {}

    def __init__(self, path, prefix=None):
        path.mkdir(exist_ok=True)
        self.path, self.prefix = path, prefix or f"{path}/"

    def files(self):
        return {path.name: path.read_bytes() for path in self.path.iterdir()}


@contextmanager
def ftp_server(path):
    path.mkdir()
    options = "-i", "127.0.0.1", "-p", "PORT", "-w", "-d", path, "-u", "user", "-P", "hunter2"
    with serving("pyftpdlib", *options) as port:
        yield Folder(path, f"ftp://user:hunter2@127.0.0.1:{port}/")


class Bucket:
    def __init__(self, port, name):
        import boto3  # Only the environments that run the slow tests have it.

        url = f"http://127.0.0.1:{port}"
        self._client, self._name = boto3.client("s3", endpoint_url=url, **KEYS), name
        self._client.create_bucket(Bucket=name)
        self.prefix = f"s3://{name}/"
        self.settings = {
            "AWS_ENDPOINT_URL": url,
            "AWS_ACCESS_KEY_ID": "key",
            "AWS_SECRET_ACCESS_KEY": "secret",
            "AWS_REGION_NAME": "us-east-1",
        }

    def files(self):
        listed = self._client.list_objects_v2(Bucket=self._name).get("Contents", [])
        get = self._client.get_object
        return {f["Key"]: get(Bucket=self._name, Key=f["Key"])["Body"].read() for f in listed}
