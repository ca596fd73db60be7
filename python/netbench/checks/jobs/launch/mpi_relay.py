"""Runs mpirun in a container that has no ssh, with the hosts' own ssh between the containers.

mpirun is told only to print the command of each daemon. A script on the first host passes that
command to a shell in the right container, so no host evaluates it, and no key enters a container.
"""

import shlex
from collections.abc import Mapping, Sequence

from ....model.inventory import Host
from ... import shell_syntax
from .spec import in_container

# Runs its arguments, which are mpirun in its container, and reads their output through a FIFO until
# every daemon has been started. The exit status is mpirun's. Writing a line to mpirun's side, or
# exiting, ends the job: that happens on Ctrl-C, and when a daemon cannot be started.
RELAY = (
    'f=$(mktemp -u); mkfifo -m 600 "$f" || exit; exec 3>&1; n={count}; '
    'start() {{ n=$((n-1)); printf "%s\\n" "${{line#* }}" | "$@" >&2 || echo & }}; '
    '{{ rm "$f"; trap echo INT TERM HUP; while [ $n -gt 0 ] && read -r line; do '
    'case $line in {cases} *) printf "%s\\n" "$line" >&3;; esac; done; '
    'cat >&3; wait; }} <"$f" | "$@" >"$f"'
)
# Runs its arguments until a line arrives or stdin closes, since `docker exec` forwards no signals.
# Open MPI 5 ignores SIGTERM while it waits for a daemon.
UNTIL_TOLD = (
    'exec 3<&0; "$@" & job=$!; (read x <&3; kill $job; sleep 5; kill -9 $job) >&- 2>&- & '
    "wait $job; s=$?; kill $! 2>&-; wait; exit $s"
)


def relayed(
    first: Host, variables: Mapping[str, str], mpirun: Sequence[str], daemons: Mapping[str, Host]
) -> str:
    """Returns the line for the shell of `first`.

    `daemons` is keyed by a shell pattern for the line that mpirun prints for each host: one word,
    and then the command.
    """
    cases = " ".join(
        f"{pattern}) start {shlex.join(_shell_in_container(first, host))};;"
        for pattern, host in daemons.items()
    )
    inner = in_container(first, variables, ["sh", "-c", UNTIL_TOLD, "sh", *mpirun], "-i")
    script = RELAY.format(count=len(daemons), cases=cases)
    return shell_syntax.of(first.shell).command({}, ["sh", "-c", script, "sh", *inner])


def _shell_in_container(first: Host, host: Host) -> list[str]:
    """Returns the command on `first` that starts a shell in the host's container."""
    argv, network = in_container(host, {}, ["sh"], "-i"), host.network
    if host is first:
        return argv
    user = ["-l", network.called_user] if network.called_user else []
    port = ["-p", str(network.called_port)] if network.called_port else []
    remote = map(shell_syntax.of(host.shell).word, argv)
    return ["ssh", "-T", *user, *port, network.called or host.name, *remote]
