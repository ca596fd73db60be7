"""Builds the shell code that finds a container or an image, in Docker or Podman.

It needs no Python on the host. If it finds nothing, its facts say what each engine has, or why it
did not answer, and `checks.findings.container_failures` explains them.
"""

import shlex

from ..model.targets import ENGINES
from ..protocol.faults import FaultKind
from .script import exit_with, fact
from .sudo import FIND_SUDO

ENGINE_TIMEOUT_SECONDS = 12
# `uname -m` and an image's architecture, for the platforms that netbench runs on.
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}

# `ask` runs the current engine with a timeout. A plain ssh command may lack these directories.
_SET_UP = f"""
    PATH=$PATH:/usr/local/bin:/snap/bin
    set -f
    timeout=
    ! command -v timeout >/dev/null || timeout="timeout -k 2 {ENGINE_TIMEOUT_SECONDS}"
    ask() {{ $timeout $sudo $engine "$@" </dev/null; }}"""

# Each Podman container has a conmon process, whose command line any user can read.
_LIST_ROOTS_CONTAINERS = (
    r"ps -ww -U 0 -o args= 2>/dev/null | sed -n 's/^[^ ]*conmon .* -n \([^ ]*\) .*/\1/p'"
)


def _for_each_engine(sudo: bool, body: str, on_failure: FaultKind) -> str:
    """Returns code that runs `body` for each engine that answers, until `body` sets $found.

    $running then has a word of the form @NAME@ID for each running container, among any warnings.
    """
    return f"""
        {_SET_UP}
        {FIND_SUDO if sudo else "sudo="}
        found=
        for engine in {" ".join(ENGINES)}; do
            command -v $engine >/dev/null || continue
            # podman-docker makes docker another name for Podman, whose flags differ.
            if [ $engine = docker ] && command -v podman >/dev/null; then
                case $(docker --help 2>&1 </dev/null) in *"Manage pods"*) continue ;; esac
            fi
            {fact("$engine.hung", "")}
            running=$(ask ps --filter status=running --format '@{{{{.Names}}}}@{{{{.ID}}}}' 2>&1)
            case $? in
                0) {fact("$engine.answered", "")} ;;
                124 | 137) continue ;;
                *) {fact("$engine.error", "$running")}; continue ;;
            esac
            {body}
            [ -z "$found" ] || break
        done
        if [ -z "$found" ]; then
            if [ -z "$sudo" ] && [ "$(id -u)" != 0 ]; then
                {fact("roots_containers", f"$({_LIST_ROOTS_CONTAINERS})")}
            fi
            {exit_with(on_failure)}
        fi"""


def find_container(patterns: str, sudo: bool) -> str:
    """Returns code that sets $engine and $name for the one running container that matches.

    `patterns` are names, globs or IDs, joined by commas.
    """
    list_all = "ask inspect -f '{{.Name}}={{.State.Status}}' $(ask ps -aq) 2>/dev/null"
    search = f"""
        for word in $running; do
            case $word in @*@*) word=${{word#@}} name=${{word%@*}} ;; *) continue ;; esac
            for pattern in $patterns; do
                case $name in $pattern) found="$found $name"; break ;; esac
                case $pattern in "${{word#*@}}"*) found="$found $name"; break ;; esac
            done
        done
        [ -n "$found" ] || {fact("$engine.answered", f"$({list_all})")}"""
    return f"""
        patterns={shlex.quote(patterns.replace(",", " "))}
        {_for_each_engine(sudo, search, FaultKind.NO_CONTAINER)}
        set -- $found
        [ $# = 1 ] || {{ {exit_with(FaultKind.SEVERAL_CONTAINERS, "$found")}; }}
        name=$1"""


def find_image(image: str, sudo: bool) -> str:
    """Returns code that sets $engine to one that has $image, built for the host's CPU."""
    list_all = "ask images --format '{{.Repository}}:{{.Tag}}' 2>/dev/null"
    search = f"""
        architecture=$(ask image inspect -f '{{{{.Architecture}}}}' "$image" 2>/dev/null) && found=1
        [ -n "$found" ] || {fact("$engine.answered", f"$({list_all})")}"""
    mismatches = " | ".join(
        f"{machine}:{other}"
        for machine, own in ARCHITECTURES.items()
        for other in ARCHITECTURES.values()
        if other != own
    )
    return f"""
        image={shlex.quote(image)}
        {_for_each_engine(sudo, search, FaultKind.NO_IMAGE)}
        case $(uname -m):$architecture in {mismatches})
            {fact("engine", "$engine")}
            {exit_with(FaultKind.WRONG_ARCHITECTURE, "$architecture")}
        esac"""
