"""Gives each worker only the part of `--sudo`'s rights that its role needs.

The agent runs as the user, with the capabilities in `cluster.sudo`. A rank or a trial job must not
have them, or it would pass where the user's own job fails.
"""

import os
import struct
import sys

from ..protocol.roles import HOST_INSPECTOR, STACK_SAMPLER, WATCHER
from ..protocol.wire import HAS_SUDO

LINUX_CAPABILITY_VERSION_3 = 0x20080522


def limit_to(role: str) -> None:
    """Sets the rights of a worker that has just been forked."""
    if HAS_SUDO not in os.environ or os.getuid() == 0 or role == HOST_INSPECTOR:
        return
    if role in (WATCHER, STACK_SAMPLER):
        # These look at root's jobs and containers. The real UID lets the agent kill them.
        sys.dont_write_bytecode = True
        os.seteuid(0)
    else:
        _drop_capabilities()


def _drop_capabilities() -> None:
    import ctypes

    header = ctypes.create_string_buffer(struct.pack("Ii", LINUX_CAPABILITY_VERSION_3, 0))
    # The effective, permitted and inheritable sets, of 64 bits each. The ambient set follows them.
    empty_sets = ctypes.create_string_buffer(24)
    if ctypes.CDLL(None, use_errno=True).capset(header, empty_sets):
        raise OSError(ctypes.get_errno(), "cannot drop the capabilities of --sudo")
