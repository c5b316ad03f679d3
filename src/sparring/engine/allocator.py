"""Keeps freed tensors' pages in the process, so that the next step does not fault them in."""

import ctypes
import mmap
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

# From glibc's malloc.h.
_TRIM_THRESHOLD = -1
_MMAP_THRESHOLD = -3
_MMAP_MAX = -4
_MB = 2**20
_HUGE_HEAP = 8192 * _MB
_KERNELS_KEPT = 128  # more than one layer uses


@contextmanager
def reused_memory() -> Iterator[None]:
    """Make glibc serve large blocks from its heap and keep them. Elsewhere, do nothing."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_MAX, 0)
    libc.mallopt(_TRIM_THRESHOLD, -1)
    _ask_for_huge_pages(libc)
    try:
        yield
    finally:
        # The values that glibc would have adapted to by itself.
        libc.mallopt(_MMAP_MAX, 65536)
        libc.mallopt(_MMAP_THRESHOLD, 32 * _MB)
        libc.mallopt(_TRIM_THRESHOLD, 64 * _MB)
        libc.malloc_trim(0)


def release_free_pages() -> None:
    """Give back what `reused_memory` has kept, where it would not be used again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.malloc_trim(0)
        _ask_for_huge_pages(libc)  # the marked addresses went too


def limit_kernel_caches() -> None:
    """Cap oneDNN's caches, before its first multiply reads these variables.

    It keeps a kernel for each shape of bf16 multiply, and a tree's shapes seldom recur. Its
    default of 1,024 kernels takes most of a gigabyte.
    """
    for variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(variable, str(_KERNELS_KEPT))


def _ask_for_huge_pages(libc: ctypes.CDLL) -> None:
    """Mark the heap's next addresses, which take no memory until they are used."""
    size = min(_HUGE_HEAP, psutil.virtual_memory().total // 2)
    libc.malloc.restype = ctypes.c_void_p
    if block := libc.malloc(ctypes.c_size_t(size)):
        first_page = ctypes.c_void_p(block - block % mmap.PAGESIZE)
        libc.madvise(first_page, ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(block))
