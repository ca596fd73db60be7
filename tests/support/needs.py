"""What a test needs of this machine. In CI a skip is a failure: see `conftest.py`."""

import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


def program(name):
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
    if not path:
        pytest.skip(f"needs the program {name}")
    return path


def linux():
    if sys.platform != "linux":
        pytest.skip("needs Linux")


def namespaces():
    for name in ("unshare", "nsenter", "setpriv", "ip", "tc", "ps", "sshd", "ssh"):
        program(name)
    if not _can_unshare():
        pytest.skip("needs root, to make network namespaces")


@functools.cache
def _can_unshare():
    return (
        subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode == 0
    )


def environment(name):
    """The folder of one of the environments that `make test-envs` builds."""
    folder = Path(__file__).parents[2] / "build/envs" / name
    if not (folder / "bin/python").exists():
        pytest.skip(f"needs the {name} environment: make test-envs")
    return folder


def python(name):
    return "--python", environment(name) / "bin/python"
