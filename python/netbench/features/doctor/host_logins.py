"""Tries ssh logins from a host whose agent cannot, because it is in a container or runs as root.

The script does what `agent/ssh_logins.py` does, without Python.
"""

import re
import shlex
from collections.abc import Sequence

from ...protocol.faults import FaultKind
from ...protocol.messages.survey import Login
from ...protocol.ssh_output import describe_login
from ...protocol.wire import LOGIN_SECONDS, MAX_PARALLEL_LOGINS

# Logins write to files, because the process that ControlPersist leaves would hold a pipe open.
_PRELUDE = f"""
    folder=$(mktemp -d) || exit
    trap 'rm -r "$folder"' EXIT; trap exit TERM
    limit=$(command -v timeout >/dev/null && echo timeout {LOGIN_SECONDS:.0f})
    log_in() {{
        file=$folder/$1 began=$(date +%s); shift
        $limit "$@" >/dev/null 2>"$file"
        printf '\\n@login %s %s\\n' $? $(($(date +%s) - began)) >>"$file"
    }}"""
_RESULT = re.compile(r"(.*?)^@login (\d+) (\d+)$", re.DOTALL | re.MULTILINE)
# By the exit status of timeout and the shell. Any other failure is ssh's own.
_FAULTS = {
    0: (None, ""),
    124: (FaultKind.SILENT, f"no answer in {LOGIN_SECONDS:.0f} s"),
    126: (FaultKind.NO_LAUNCHER, "cannot run ssh: Permission denied"),
    127: (FaultKind.NO_LAUNCHER, "cannot run ssh: No such file or directory"),
}


def script(commands: Sequence[Sequence[str]]) -> str:
    """Returns a script that runs the ssh commands in parallel, and prints the results in order."""
    lines = [_PRELUDE]
    for number, command in enumerate(commands, 1):
        lines.append(f"log_in {number:06} {shlex.join(command)} &")
        lines += [] if number % MAX_PARALLEL_LOGINS else ["wait"]
    return "\n".join([*lines, "wait", 'cat "$folder"/*'])


def results(output: str) -> list[Login]:
    return [
        describe_login(printed, float(seconds), *_FAULTS.get(int(status), (FaultKind.LOST, "")))
        for printed, status, seconds in _RESULT.findall(output.replace("\r\n", "\n"))
    ]
