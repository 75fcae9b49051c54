"""Remembers what all sites have shown lately, in a fixed number of bytes."""

import random
from array import array
from collections.abc import Iterable
from functools import cache, reduce
from operator import or_

#: The hashes that a word of 64 bits holds. About one unseen hash in 150 then seems seen.
_PER_WORD = 4
_MASKS = 4096


class Memory:
    """Two generations of a Bloom filter. What goes unseen for a whole one is forgotten."""

    def __init__(self, size: float) -> None:
        self._words = max(1, int(size / 16))
        self._young = array("Q", [0]) * self._words
        self._old: array[int] | None = None
        self._room = self._words * _PER_WORD

    def take(self, hashes: Iterable[int], salt: int) -> list[int]:
        """Remember the hashes, and return those that were unseen with this salt."""
        young, old, words, masks = self._young, self._old, self._words, _masks()
        unseen = []
        for each in hashes:
            index, mask = (each ^ salt) % words, masks[each >> 48 & (_MASKS - 1)]
            if young[index] & mask != mask:
                young[index] |= mask
                self._room -= 1
                if old is None or old[index] & mask != mask:
                    unseen.append(each)
        if self._room < 0:
            self._old = young
            self._young = array("Q", [0]) * words
            self._room = words * _PER_WORD
        return unseen

    def has(self, key: int, salt: int) -> bool:
        """Whether the hash has been seen. If so, it is remembered anew."""
        index, mask = (key ^ salt) % self._words, _masks()[key >> 48 & (_MASKS - 1)]
        is_old = self._old is not None and self._old[index] & mask == mask
        return self._young[index] & mask == mask or (is_old and not self.take([key], salt))


@cache
def _masks() -> list[int]:
    """All of a hash's bits are in one word, since each look costs much in Python."""
    bits = random.Random(0).choices([1 << bit for bit in range(64)], k=5 * _MASKS)
    return [reduce(or_, bits[start : start + 5]) for start in range(0, len(bits), 5)]
