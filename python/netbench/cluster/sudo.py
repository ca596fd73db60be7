"""Builds the shell script of `--sudo` on a host, outside any container.

sudo starts a shell as the user, with the user's environment and limits, and with capabilities to
read what only root can. So the files that a run writes, its ssh logins and the limits that it
reports all stay the user's.
"""

import shlex

from ..protocol.faults import FaultKind
from ..protocol.wire import HAS_SUDO
from .script import NEXT_SCRIPT, exit_with

# In order: other users' files in /proc, ethtool, the ARP probe, `agent.privileges`, the whole of a
# PCI device's configuration, other users' processes, and the kernel log.
CAPABILITIES = (
    "dac_read_search",
    "net_admin",
    "net_raw",
    "setuid",
    "sys_admin",
    "sys_ptrace",
    "syslog",
)

#: Sets $sudo to the words that go before a command. Root needs no sudo to be installed.
FIND_SUDO = f"""
    if command -v sudo >/dev/null; then sudo="sudo -n"
    elif [ "$(id -u)" = 0 ]; then sudo=
    else {exit_with(FaultKind.NO_SUDO, "sudo: command not found")}
    fi"""


def gain_capabilities() -> str:
    """Returns a script that starts `sh` through sudo, without ever asking for a password."""
    added = ",".join(f"+{name}" for name in CAPABILITIES)
    # sudo resets the environment and closes other files, and any user can read its arguments. So
    # the variables, which may hold secrets, are read from a file that this shell keeps open.
    restore = f'. "$0"; export {HAS_SUDO}=1 SUDO_UID=$(id -u); {NEXT_SCRIPT}; exec sh'
    return f"""
        [ "$(uname)" = Linux ] || {{ {NEXT_SCRIPT}; exec sh; }}
        {FIND_SUDO}
        limit() {{
            set -- $(grep "^Max $1 " /proc/self/limits)
            echo "$4:$5"
        }}
        set -- $sudo prlimit --memlock="$(limit 'locked memory')" --nofile="$(limit 'open files')" \
            setpriv --reuid "$(id -u)" --regid "$(id -g)" --groups "$(id -G | tr ' ' ,)" \
            --inh-caps {added} --ambient-caps {added} --reset-env sh -c
        refusal=$("$@" : 2>&1 </dev/null) || {{ {exit_with(FaultKind.NO_SUDO, "$refusal")}; }}
        exec 3<<END
umask $(umask)
$(export -p)
END
        "$@" {shlex.quote(restore)} /proc/$$/fd/3
        exit"""
