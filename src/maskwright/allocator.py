"""Telling glibc to keep freed memory while we compute.

By default it hands each large tensor back to the system, and the next one pays a page fault for
every 4 KB. Only the verbs ask for this, and only while they run: an import changes nothing.
"""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4
_KEEPING = {_TRIM_THRESHOLD: -1, _MMAP_MAX: 0}
# Any call ends glibc's own tuning of the thresholds, so leave them where that tuning stops.
_AFTERWARDS = {_TRIM_THRESHOLD: 64 << 20, _MMAP_THRESHOLD: 32 << 20, _MMAP_MAX: 65_536}


def _glibc() -> ctypes.CDLL | None:
    usable = platform.libc_ver()[0] == "glibc" and os.environ.get("MASKWRIGHT_MALLOPT") != "0"
    return ctypes.CDLL(None) if usable else None


def release_freed_memory() -> None:
    """Hands freed pages back, before an allocation that is too large to reuse them."""
    if glibc := _glibc():
        glibc.malloc_trim(0)


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    if not (glibc := _glibc()):
        yield
        return
    for parameter, value in _KEEPING.items():
        glibc.mallopt(parameter, value)
    try:
        yield
    finally:
        for parameter, value in _AFTERWARDS.items():
            glibc.mallopt(parameter, value)
        glibc.malloc_trim(0)
