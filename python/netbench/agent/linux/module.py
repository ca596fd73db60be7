"""The pluggable (QSFP) module in a port."""

import os
import re
import shutil

from .. import programs
from ..faults import AgentError, FaultKind

# No serial number, so that a result can be shared.
WANTED = re.compile(
    r"Identifier|Vendor (name|PN)|Length.*|Module temperature|.*(power|alarm|warning).*", re.I
)
UNREMARKABLE = re.compile(r"Off|0k?m|No|Yes")


def describe(interface: str) -> dict[str, str]:
    """What `ethtool -m` says of its make, its signal, and any alarm that is on."""
    if os.geteuid() != 0:
        raise AgentError(FaultKind.UNSUPPORTED, "reading it needs root")
    ethtool = shutil.which("ethtool", path=f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin")
    if not ethtool:
        raise AgentError(FaultKind.UNSUPPORTED, "ethtool is not installed")
    answer = programs.run([ethtool, "-m", interface])
    if answer.returncode:
        raise AgentError(FaultKind.UNSUPPORTED, "the port has no module that can be read")
    return summarise(answer.stdout)


def summarise(listing: str) -> dict[str, str]:
    rows = (map(str.strip, line.partition(" : ")) for line in listing.splitlines())
    return {
        name: value
        for name, _, value in rows
        if WANTED.fullmatch(name) and "threshold" not in name and not UNREMARKABLE.fullmatch(value)
    }
