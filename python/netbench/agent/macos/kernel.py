"""`sysctl` and `proc_pidinfo`. An answer that the kernel does not give is empty, or None."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from collections.abc import Sequence

ROOM = 8192


@functools.cache
def _system_library() -> ctypes.CDLL:
    return ctypes.CDLL("/usr/lib/libSystem.B.dylib")


def sysctl(key: str | Sequence[int]) -> bytes:
    """By name, or by its path of numbers."""
    answer, length = ctypes.create_string_buffer(ROOM), ctypes.c_size_t(ROOM)
    read_only = (answer, ctypes.byref(length), None, ctypes.c_size_t(0))
    if isinstance(key, str):
        failed = _system_library().sysctlbyname(key.encode(), *read_only)
    else:
        failed = _system_library().sysctl((ctypes.c_int * len(key))(*key), len(key), *read_only)
    return b"" if failed else answer.raw[: length.value]


def number(name: str) -> int | None:
    answer = sysctl(name)
    return int.from_bytes(answer, sys.byteorder) if answer else None


def text(name: str) -> str | None:
    return sysctl(name).partition(b"\0")[0].decode(errors="replace") or None


def about_this_process(flavour: int, subject: int = 0) -> bytes:
    answer = ctypes.create_string_buffer(ROOM)
    ask = _system_library().proc_pidinfo
    length: int = ask(os.getpid(), flavour, ctypes.c_uint64(subject), answer, ROOM)
    return answer.raw[: max(0, length)]
