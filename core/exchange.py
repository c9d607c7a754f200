"""Swaps two folders in one step, which Python's own functions cannot do."""

import ctypes
import errno
import os
from pathlib import Path

_HERE, _SWAP = -100, 2
"""Linux's `AT_FDCWD`, and the flag that is `RENAME_EXCHANGE` there and `RENAME_SWAP` on macOS."""


def exchange(one: Path, other: Path) -> None:
    """Raises `OSError`, and changes nothing, where the system or the file system cannot do this."""
    libc = ctypes.CDLL(None, use_errno=True)
    if hasattr(libc, "renameat2"):
        failed = libc.renameat2(_HERE, bytes(one), _HERE, bytes(other), _SWAP)
    elif hasattr(libc, "renamex_np"):
        failed = libc.renamex_np(bytes(one), bytes(other), _SWAP)
    else:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    if failed:
        raise OSError(code := ctypes.get_errno(), os.strerror(code), str(one))
