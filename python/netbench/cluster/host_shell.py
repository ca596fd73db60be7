"""Inspects a host, and runs scripts on it, from outside the container or the sudo of its agent.

That is where the user types commands, and it may have no Python.
"""

import contextlib
import shlex
import threading
import time
from collections.abc import Iterator, Mapping

from ..model.evidence import Fault
from ..model.inventory import Host
from ..model.targets import HostSpec
from ..protocol.bootstrap import MARKER
from ..protocol.faults import FaultKind
from ..protocol.masking import mask
from ..protocol.messages.jobs import JobExit
from . import ssh
from .agent import RemoteError, Reply, parse_status_line
from .channel import LauncherProcess
from .script import fact, for_stdin

# The same tests as in `agent.network.firewall_tools`.
_LIST_FIREWALL_TOOLS = """
    PATH=$PATH:/usr/sbin:/sbin
    for name in nft iptables-save; do command -v $name >/dev/null && echo $name; done
    command -v ufw >/dev/null && grep -qsx ENABLED=yes /etc/ufw/ufw.conf && echo ufw
    [ ! -L /run/systemd/units/invocation:firewalld.service ] || echo firewalld"""
#: Reports what the agent would get wrong about its host, for `correct`.
REPORT_FACTS = f"""
    {fact("shell", "$SHELL")}
    {fact("ssh_port", "${SSH_CONNECTION##* }")}
    {fact("firewall_tools", f"$({_LIST_FIREWALL_TOOLS})")}
"""
MAX_OUTPUT_BYTES = 1 << 22
END_SECONDS = 2.0


def correct(host: Host, facts: Mapping[str, str]) -> None:
    """Replaces the parts of an inventory that must describe the host itself."""
    host.shell, host.firewall_tools = facts["shell"], facts["firewall_tools"].split()
    if facts["ssh_port"].isdecimal():
        host.network.ssh_port = int(facts["ssh_port"])


@contextlib.contextmanager
def running(spec: HostSpec, is_local: bool, script: str) -> Iterator[Reply[JobExit]]:
    """Runs a script in a new login. What is left of it is killed when the block or netbench ends.

    The reply has the script's exit status, and its stdout and stderr together.
    """
    reply: Reply[JobExit] = Reply(spec.name)
    errors: list[bytes] = []
    process = LauncherProcess(["sh"] if is_local else ssh.command(spec, "sh"), errors.append)

    def read() -> None:
        output = bytearray()
        with process.channel.incoming as incoming:
            while line := incoming.readline(1 << 16):
                keyword, detail = parse_status_line(line)
                if keyword == "exit":
                    text = mask(output.decode(errors="replace").strip())
                    reply.set_result(JobExit(status=int(detail), output=text))
                    return
                # Anything before the start is a login banner.
                if keyword == "start":
                    output.clear()
                else:
                    output += line
                    del output[:-MAX_OUTPUT_BYTES]
        process.drain_stderr()
        why = mask(b"".join(errors[-1:]).decode(errors="replace").strip())
        fault = Fault(FaultKind.LOST, spec.name, f"a second login to it failed. {why}".strip())
        reply.set_exception(RemoteError(fault))

    reporting = f"({script}\n) 2>&1; printf '\\n%s\\n' \"{MARKER} exit $?\""
    # `read` returns when the channel closes. macOS has no setsid.
    supervised = f"""
        echo; echo {MARKER} start
        $(command -v setsid) sh -c {shlex.quote(reporting)} </dev/null &
        read -r _
        kill -TERM -$! || kill -TERM $!"""
    process.channel.send(for_stdin(supervised))
    threading.Thread(target=read, daemon=True).start()
    try:
        yield reply
    finally:
        process.channel.close()
        process.end(time.monotonic() + END_SECONDS)
