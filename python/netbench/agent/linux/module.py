"""Reads the pluggable transceiver (QSFP module) of a NIC."""

import os
import re
import shutil

from ...protocol import programs
from ...protocol.faults import AgentError, FaultKind
from ...protocol.wire import HAS_SUDO

# No serial number, so that a result can be shared.
REPORTED_FIELDS = re.compile(
    r"Identifier|Vendor (name|PN)|Length.*|Module temperature|.*(power|alarm|warning).*", re.I
)
UNINFORMATIVE_VALUES = re.compile(r"Off|0k?m|No|Yes")


def describe(interface: str) -> dict[str, str]:
    """Returns the vendor, signal levels and active alarms that `ethtool -m` reports."""
    if os.geteuid() != 0 and HAS_SUDO not in os.environ:
        raise AgentError(FaultKind.UNSUPPORTED, "reading it needs root")
    ethtool = shutil.which("ethtool", path=f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin")
    if not ethtool:
        raise AgentError(FaultKind.UNSUPPORTED, "ethtool is not installed")
    result = programs.run([ethtool, "-m", interface])
    if result.returncode:
        raise AgentError(FaultKind.UNSUPPORTED, "the NIC has no readable transceiver module")
    return summarise(result.stdout)


def summarise(output: str) -> dict[str, str]:
    rows = (map(str.strip, line.partition(" : ")) for line in output.splitlines())
    return {
        name: value
        for name, _, value in rows
        if REPORTED_FIELDS.fullmatch(name)
        and "threshold" not in name
        and not UNINFORMATIVE_VALUES.fullmatch(value)
    }
