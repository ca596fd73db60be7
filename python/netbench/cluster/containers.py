"""Builds the shell scripts that lead from a host's shell to a shell in a container.

They need no Python on the host. They report what they find as facts, which `describe` reads.
"""

import secrets
import shlex
from collections.abc import Mapping

from ..model.containers import Container
from ..protocol.faults import FaultKind
from . import host_resources
from .script import NEXT_SCRIPT, exit_with, fact

ENGINES = ("docker", "podman")

HOST_FACTS = f"""
    {host_resources.REPORT_FACTS}
    {fact("engine", "$engine")}
"""


def _for_each_engine(sudo: bool, body: str) -> str:
    """Returns shell code that runs `body` for each working engine, with its containers' names."""
    return f"""
        sudo={shlex.quote("sudo -n" if sudo else "")} answered= errors=
        for engine in {" ".join(ENGINES)}; do
            command -v $engine >/dev/null || continue
            if ! $sudo $engine ps -q >/dev/null 2>&1 </dev/null; then
                errors="$errors $($sudo $engine ps -q 2>&1 </dev/null)"
                continue
            fi
            answered=$engine
            {body}
        done
        [ -n "$answered" ] || {{ {exit_with(FaultKind.NO_ENGINE, "$errors")}; }}"""


def enter_running(pattern: str, sudo: bool, user: str | None) -> str:
    """Returns a script that starts `sh` in the one running container whose name matches."""
    as_user = f"--user {shlex.quote(user)} " if user else ""
    search = f"""
        matches=
        for name in $($sudo $engine ps --format '{{{{.Names}}}}' </dev/null); do
            running="$running $name"
            case $name in $pattern) matches="$matches $name" ;; esac
        done
        set -- $matches
        [ $# -le 1 ] || {{ {exit_with(FaultKind.SEVERAL_CONTAINERS, "$matches")}; }}
        if [ $# = 1 ]; then
            {HOST_FACTS}
            {fact("name", "$1")}
            image=$($sudo $engine inspect -f '{{{{.Image}}}} {{{{.Config.Image}}}}' $1 </dev/null)
            {fact("image", "$image")}
            {NEXT_SCRIPT}
            exec $sudo $engine exec -i {as_user}"$1" sh
        fi"""
    return f"""
        pattern={shlex.quote(pattern)} running=
        {_for_each_engine(sudo, search)}
        {exit_with(FaultKind.NO_CONTAINER, "$running")}"""


def enter_temporary(image: str, sudo: bool) -> str:
    """Returns a script that starts `sh` in a new container, which ends when its input closes."""
    name = f"netbench-{secrets.token_hex(4)}"
    start = f"""
        if id=$($sudo $engine image inspect -f '{{{{.Id}}}}' "$image" 2>/dev/null </dev/null)
        then
            set -- --network host --ipc host --cap-add IPC_LOCK --cap-add SYS_PTRACE
            [ ! -d /dev/infiniband ] || set -- "$@" --device /dev/infiniband
            [ ! -e /dev/nvidiactl ] || set -- "$@" --gpus all
            {HOST_FACTS}
            {fact("name", name)}
            {fact("image", "$id $image")}
            {NEXT_SCRIPT}
            exec $sudo $engine run --rm -i --pull never --name {name} "$@" --entrypoint sh "$image"
        fi"""
    return f"""
        image={shlex.quote(image)}
        {_for_each_engine(sudo, start)}
        {exit_with(FaultKind.NO_IMAGE, "$answered")}"""


def describe(facts: Mapping[str, str], identity: str, temporary: bool, sudo: bool) -> Container:
    """Returns the container that the facts describe. `identity` is that of the agent inside it."""
    image_id, _, image = facts["image"].partition(" ")
    return Container(
        engine=facts["engine"],
        name=facts["name"],
        image=image,
        image_id=image_id.removeprefix("sha256:"),
        temporary=temporary,
        needs_sudo=sudo,
        host_network=host_resources.shares_network(facts, identity),
        outer=host_resources.describe(facts),
    )
