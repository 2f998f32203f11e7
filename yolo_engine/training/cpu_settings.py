"""Settings of the process that speed up training on a CPU. docs/training.md gives what each one saves."""

import ctypes
import mmap
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def keep_freed_memory(expected_bytes: int) -> None:
    """Have glibc reuse large blocks, for the rest of the process, where it would map and zero new pages each step.

    Up to `expected_bytes` of them lie on huge pages. Only what is used takes memory.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    libc.valloc.restype, size = ctypes.c_void_p, ctypes.c_size_t(expected_bytes)
    if block := ctypes.c_void_p(libc.valloc(size)):
        libc.madvise(block, size, mmap.MADV_HUGEPAGE)
        libc.free(block)


@contextmanager
def denormals_flushed() -> Iterator[None]:
    """Treat subnormal numbers, on which many processors crawl, as 0: in this thread, and those that it starts."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
