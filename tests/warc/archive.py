"""Reads an archive with warcio and the standard gzip, and none of the package's own code."""

import gzip
from types import SimpleNamespace

from warcio.archiveiterator import ArchiveIterator

REPLAY = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_STORAGE": "scrapy_visitstate.WarcCacheStorage"}


class Archive:
    def __init__(self, folder):
        self.folder = folder
        self.settings = {"VISITSTATE_WARC": str(folder)}
        self.replay = self.settings | REPLAY

    @property
    def files(self):
        return sorted(self.folder.iterdir())

    @property
    def text(self):
        """All that it holds, but for what is in packed bodies."""
        return b"".join(gzip.decompress(path.read_bytes()) for path in self.files)

    def records(self, *kinds):
        """Each has kind, url, fields, status, headers, body and file. Every file must be valid."""
        found = []
        for path in self.files:
            assert path.name.endswith(".warc.gz")
            assert gzip.decompress(path.read_bytes()).endswith(b"\r\n\r\n")
            with path.open("rb") as file:
                found += [
                    _read(each, path) for each in ArchiveIterator(file, check_digests="raise")
                ]
        found.sort(key=lambda record: record.fields["WARC-Date"])
        return [record for record in found if record.kind in kinds or not kinds]

    def answers_to(self, url):
        return [each for each in self.records("response", "revisit") if each.url == url]


def _read(record, path):
    fields, head = record.rec_headers, record.http_headers
    assert fields.protocol == "WARC/1.1"
    assert fields["WARC-Block-Digest"]
    return SimpleNamespace(
        kind=record.rec_type,
        url=fields["WARC-Target-URI"],
        fields=fields,
        status=int(head.get_statuscode()) if head and record.rec_type != "request" else None,
        headers=head,
        body=record.raw_stream.read(),
        file=path,
    )
