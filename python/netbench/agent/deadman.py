"""A timer that ends this process unless it is put off, even if the process is stuck or stopped."""

from __future__ import annotations

import math
import signal
import struct
import sys
import time
from collections.abc import Callable


class Deadman:
    def __init__(self, seconds: float) -> None:
        whole = math.ceil(seconds)
        #: Starts the time again.
        self.press = _killing_timer(whole) or (lambda: signal.alarm(whole))
        self.press()


def _killing_timer(seconds: int) -> Callable[[], object] | None:
    """An alarm would wait for a stopped process to go on. A POSIX timer can send SIGKILL."""
    if sys.platform != "linux":
        return None
    try:
        import ctypes

        # Before glibc 2.34, the timers have a library of their own.
        libc = ctypes.CDLL(None)
        timers = libc if hasattr(libc, "timer_create") else ctypes.CDLL("librt.so.1")
    except (ImportError, OSError):
        return None
    timer = ctypes.c_void_p()
    # struct sigevent: a value, the signal, and SIGEV_SIGNAL, padded to 64 bytes.
    event = struct.pack("Pii", 0, signal.SIGKILL, 0).ljust(64, b"\0")
    if timers.timer_create(time.CLOCK_MONOTONIC, event, ctypes.byref(timer)):
        return None
    # struct itimerspec: no repeat, and then the delay.
    delay = struct.pack("4l", 0, 0, seconds, 0)
    return lambda: timers.timer_settime(timer, 0, delay, None)
