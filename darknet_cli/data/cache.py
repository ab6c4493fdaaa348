"""An LRU cache of decoded images, bounded in bytes."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

Entry = TypeVar("Entry")

CACHE_BYTES = 48 << 20
# What Python's own objects add to each entry. It matters for CIFAR's 3 kB images.
_OVERHEAD = 600


class LruCache(Generic[Entry]):
    """Entries are shared between threads, so nobody may write to them.

    If `count` entries like the first fit within `whole_set_limit`, that is the limit. A part of a shuffled set is of
    little use, so a larger set gets only `limit`, which serves the images that are mixed in.
    """

    def __init__(
        self,
        load: Callable[[int], Entry],
        size_of: Callable[[Entry], int],
        limit: int = CACHE_BYTES,
        count: int = 0,
        whole_set_limit: int = 0,
    ) -> None:
        self._load, self._size_of, self._room = load, size_of, limit
        self._count, self._whole_set_limit = count, whole_set_limit
        self._entries: OrderedDict[int, Entry] = OrderedDict()
        self._lock = threading.Lock()

    def __getitem__(self, index: int) -> Entry:
        with self._lock:
            if index in self._entries:
                self._entries.move_to_end(index)
                return self._entries[index]
        entry = self._load(index)
        with self._lock:
            if not self._entries and self._count * (self._size_of(entry) + _OVERHEAD) <= self._whole_set_limit:
                self._room = max(self._room, self._whole_set_limit)
            if index not in self._entries:
                self._entries[index] = entry
                self._room -= self._size_of(entry) + _OVERHEAD
            while self._room < 0:
                self._room += self._size_of(self._entries.popitem(last=False)[1]) + _OVERHEAD
        return entry
