"""Runs the system's network tools, which are often not on an ordinary user's PATH."""

from __future__ import annotations

import os
import shutil

from ...protocol import programs
from ...protocol.faults import AgentError, FaultKind
from .as_root import SYSTEM_PATH


def find(name: str) -> str | None:
    return shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), SYSTEM_PATH]))


def output(name: str, *arguments: str, required: bool = True) -> str:
    """Returns what a program prints. If it is missing or fails, raises an error or returns ""."""
    reason = "it is not installed"
    if path := find(name):
        result = programs.run([path, *arguments], timeout=20, env={**os.environ, "LC_ALL": "C"})
        if not result.returncode:
            return str(result.stdout)
        reason = result.stderr.strip()
    if required:
        raise AgentError(FaultKind.SYSTEM, f"cannot run {name}: {reason}")
    return ""
