"""Recognises a rank of MLX's ring backend by the variables that MLX requires of any launcher."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping

from ..linux import read

MAX_HOSTFILE_BYTES = 1 << 20


def is_ring_rank(variables: Mapping[str, str]) -> bool:
    return "MLX_RANK" in variables and "MLX_HOSTFILE" in variables


def ring_size(pid: int, variables: Mapping[str, str]) -> int | None:
    """Returns the number of ranks in a process's MLX hostfile, or None if it cannot be read."""
    if not is_ring_rank(variables):
        return None
    name = variables["MLX_HOSTFILE"]
    path = f"/proc/{pid}/{'root' if os.path.isabs(name) else 'cwd'}/{name}"
    try:
        # Opening a pipe would block.
        if not os.path.isfile(path) or os.path.getsize(path) > MAX_HOSTFILE_BYTES:
            return None
        ranks = json.loads(read(path) or "")
    except (OSError, ValueError):
        return None
    return len(ranks) if isinstance(ranks, list) else None
