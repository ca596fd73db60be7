"""Builds the shell script that finds a Python on a host and starts the agent with it.

The script is piped to `sh`, so the host's login shell never has to parse it.
"""

import secrets
import shlex
import sys
from pathlib import Path

from ..protocol import bootstrap
from ..protocol.faults import FaultKind
from ..protocol.wire import PLAIN_PATH

# A non-interactive shell seldom has conda on its PATH, so its usual homes are tried by name.
PYTHON_CANDIDATES = (
    "python3",
    "python",
    *(f"~/{home}/bin/python" for home in ("miniconda3", "miniforge3", "anaconda3", "mambaforge")),
    "/opt/conda/bin/python",
    "/usr/bin/python3",
    "/usr/local/bin/python3",
    "/opt/homebrew/bin/python3",
    *(f"python3.{minor}" for minor in range(14, 8, -1)),
)

# This kills a running --shell-init if the controller disconnects, since sshd sends no signal then.
# The controller sends nothing meanwhile, so `read` returns only when the channel closes. $1 is the
# shell to kill, and $2 is a variable that marks its children in other process groups.
WATCHDOG = """
    read -r _
    kill -KILL "$1"
    for file in $(grep -l "$2" /proc/[0-9]*/environ); do
        file=${file%/environ}
        kill -KILL "${file#/proc/}"
    done
    kill -KILL -"$1"
"""

# Asks the controller for another script, which the shell that this one starts will read.
NEXT_SCRIPT = f"echo; echo {bootstrap.MARKER} next"

TOO_OLD_STATUS = 121
# Python 2 can run this too.
CHECK_VERSION = f"""import sys
if sys.version_info < (3, 9):
    print("\\n{bootstrap.MARKER} fact old_python %d.%d" % sys.version_info[:2])
    sys.exit({TOO_OLD_STATUS})
"""


def bootstrap_source() -> str:
    return Path(bootstrap.__file__).read_text()


def for_stdin(script: str) -> bytes:
    # The braces make the shell read all of this before it runs any of it.
    return f"{{ {script}\n}}\n".encode(errors="surrogateescape")


def start_agent(python: str | None, shell_init: str | None, in_container: bool = False) -> str:
    if python:
        pythons = [python]
    elif in_container:
        pythons = list(PYTHON_CANDIDATES)
    elif shell_init:
        # The point of --shell-init is the environment that it activates.
        pythons = ["python3", "python", sys.executable, *PYTHON_CANDIDATES[2:]]
    else:
        pythons = [sys.executable, *PYTHON_CANDIDATES]
    script = f"""
        for netbench_python in {" ".join(map(_quote_path, pythons))}; do
            if "$netbench_python" -Sc {shlex.quote(CHECK_VERSION)} \\
                </dev/null 2>/dev/null {"" if in_container else ">/dev/null"}
            then exec "$netbench_python" -c {shlex.quote(bootstrap_source())}
            fi
        done
        {exit_with(FaultKind.NO_PYTHON)}"""
    if shell_init:
        # --shell-init runs in the user's own shell, and must not read the agent's channel. Nor may
        # the watchdog once the agent starts, so the loop forks subshells until it is reaped.
        on_failure = exit_with(FaultKind.SHELL_INIT)
        script = f"""
            netbench_watchdog=$1; shift
            eval {shlex.quote(shell_init)} </dev/null >&2 || {{ {on_failure}; }}
            while kill -KILL "$netbench_watchdog" 2>/dev/null; do (:); done
            unset NETBENCH_SHELL_INIT
            {script}"""
        marker = f"NETBENCH_SHELL_INIT={secrets.token_hex(8)}"
        script = f"""
            case "${{SHELL:-}}" in
                */bash | */zsh | */ksh) netbench_shell=$SHELL ;;
                *) netbench_shell=$(command -v bash || echo sh) ;;
            esac
            exec 3<&0
            sh -c {shlex.quote(WATCHDOG)} sh $$ {marker} <&3 >/dev/null 2>&1 &
            export {marker}
            exec "$netbench_shell" -c {shlex.quote(script)} "$netbench_shell" $! 3<&-"""
    return f'export {PLAIN_PATH}="$PATH"\n{script}'


def _quote_path(path: str) -> str:
    """Quotes a path for the shell, keeping a leading `~/` expandable."""
    return '"$HOME"/' + shlex.quote(path[2:]) if path.startswith("~/") else shlex.quote(path)


def _send_status(keyword: str, detail: str) -> str:
    """Returns shell code that sends a status line, with the expansion of `detail` on one line."""
    # A minimal image has no tr, so the shell splits the text into words and joins them.
    return f"(set -f; set -- {detail}; printf '\\n%s\\n' \"{bootstrap.MARKER} {keyword} $*\")"


def fact(name: str, value: str) -> str:
    """Returns shell code that adds the expansion of `value` to `Agent.facts`."""
    return _send_status(f"fact {name}", value)


def exit_with(kind: FaultKind, detail: str = "") -> str:
    """Returns shell code that reports why the agent cannot start, and exits."""
    return f"{_send_status(kind, detail)}; exit 1"
