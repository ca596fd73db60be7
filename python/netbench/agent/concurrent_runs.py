"""Noticing that another run is loading this host."""

from __future__ import annotations

import contextlib
import os
import re
import socket
import sys

from .linux import read

PREFIX = "netbench-run-"


def announce() -> socket.socket | None:
    """Returns a socket that is readable once there is another run, whichever came first.

    Its name is abstract: no file, and seen by just those who share this network stack.
    """
    if sys.platform != "linux":
        return None
    own = PREFIX + os.urandom(8).hex()
    notifier = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    notifier.setblocking(False)
    notifier.bind(f"\0{own}")
    others = set(re.findall(rf" @({PREFIX}\w+)", read("/proc/net/unix") or "")) - {own}
    for name in {*others, own} if others else ():
        with contextlib.suppress(OSError):
            notifier.sendto(b"!", f"\0{name}")
    return notifier
