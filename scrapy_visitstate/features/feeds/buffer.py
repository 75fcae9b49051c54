"""The file that an exporter writes to."""

import io
from typing import Any


class FeedBuffer(io.RawIOBase):
    """Looks like a new file in each run, so an exporter writes all that a feed begins with."""

    def __init__(self, *, is_seekable: bool) -> None:
        self._is_seekable = is_seekable
        self._chunks: list[bytes] = []
        self._size = 0

    def writable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._is_seekable

    def tell(self) -> int:
        return self._size

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset if whence == io.SEEK_SET else self._size + offset
        if position != self._size:
            raise io.UnsupportedOperation("its exporter goes back to what it has written")
        return position

    def write(self, data: Any) -> int:
        chunk = bytes(memoryview(data))
        if chunk:
            self._chunks.append(chunk)
            self._size += len(chunk)
        return len(chunk)

    def take(self) -> list[bytes]:
        """What each call of ``write`` has added since the last time."""
        chunks, self._chunks = self._chunks, []
        return chunks
