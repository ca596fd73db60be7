"""Builds the shell code that runs the agent in a container, and cleans up after it.

The host's shell stays between the controller and the engine's client. Whichever of the two ends
first, it reports the container's state and removes what netbench made.
"""

import shlex
from collections.abc import Mapping

from ..model.containers import JOB_CAPABILITIES
from ..protocol.bootstrap import CONTAINER_TAG
from ..protocol.wire import SCRATCH_PREFIX
from . import script
from .script import NEXT_SCRIPT, fact

#: Starts a shell in a session of its own, which can clean up even if the launcher is killed.
DETACH = f"{NEXT_SCRIPT}; $(command -v setsid) sh; exit"
#: How long the agent has to exit by itself, once the controller has closed the channel.
EXIT_SECONDS = 2
# A container that is still being created cannot be removed yet.
MAX_REMOVAL_ATTEMPTS = 60
SHM_SIZE = "16g"
# The first two are for RDMA and for the ARP probe.
CAPABILITIES = ("IPC_LOCK", "NET_RAW", *JOB_CAPABILITIES)

_STATE_FORMAT = "{{.State.Status}} {{.State.ExitCode}} {{.State.OOMKilled}} {{.State.Pid}}"
_READ_STATE = f"ask inspect --type container -f '{_STATE_FORMAT}' $name"


def in_running(user: str | None, tag: str, python: str | None, needs_shell: bool) -> str:
    """Returns code that runs the agent in the container $name, whose image is $image."""
    flags = shlex.join(["-e", f"{CONTAINER_TAG}={tag}", *(["--user", user] if user else [])])
    # With --ipc host, the files of a series outlast a container that is killed. If they are root's,
    # only another container can remove them.
    as_root = "run --rm --pull=never --ipc=host --network=none --user=0 --entrypoint=rm $image"
    return f"""
        first_state=$({_READ_STATE} 2>/dev/null)
        {fact("first_state", "$first_state")}
        enter() {{ connect exec -i {flags} $name "$@"; }}
        clean_up() {{
            set +f; set -- /dev/shm/{SCRATCH_PREFIX}{tag}*; set -f
            rm -rf "$@" || ask {as_root} -rf "$@" >/dev/null
        }}
        abandon() {{ :; }}
        {_supervise(python, needs_shell)}"""


def in_temporary(tag: str, python: str | None, needs_shell: bool) -> str:
    """Returns code that runs the agent in a new container of $image, named $name."""
    flags = [
        *("--rm", "-i", "--pull=never", "--stop-timeout=0", "--no-healthcheck"),
        # The engine would otherwise write the agent's channel to disk.
        "--log-driver=none",
        *("--network=host", "--uts=host", f"--shm-size={SHM_SIZE}"),
        *(f"--cap-add={name}" for name in CAPABILITIES),
        f"--env={CONTAINER_TAG}={tag}",
    ]
    list_entrypoint = "ask image inspect -f '{{range .Config.Entrypoint}}{{.}} {{end}}' $image"
    return f"""
        flags={shlex.quote(" ".join(flags))} first_state=
        if [ -e /dev/nvidiactl ] || [ -d /proc/driver/nvidia/gpus ]; then
            # Podman before 5.0 accepts --gpus, and ignores it.
            case $engine in
                docker) flags="$flags --gpus=all" ;;
                *) flags="$flags --device=nvidia.com/gpu=all --security-opt=label=disable" ;;
            esac
        fi
        if ls /dev/infiniband 2>/dev/null | grep -q uverbs; then
            flags="$flags --device=/dev/infiniband"
            # Rootless Podman would drop the group that may be needed to open the devices.
            if [ "$engine$sudo" = podman ] && [ "$(id -u)" != 0 ]; then
                flags="$flags --group-add=keep-groups"
            fi
        fi
        # NVIDIA's entrypoint sets up CUDA's forward compatibility, and then runs its arguments.
        # Any other may start a server.
        set -- $({list_entrypoint} 2>/dev/null)
        case $#:$1 in 1:*/nvidia_entrypoint.sh) entrypoint=$1 ;; *) entrypoint= ;; esac
        # An engine that may not raise the limit passes on its own.
        ulimit -S -l "$(ulimit -H -l)"
        memlock=--ulimit=memlock=-1
        enter() {{
            program=$entrypoint
            [ -n "$program" ] || {{ program=$1; shift; }}
            while :; do
                connect run --name $name $flags $memlock --entrypoint "$program" $image "$@"
                case $memlock:$status:$errors in
                    -*:12[567]:*rlimit*) memlock=; clean_up ;;
                    *) return ;;
                esac
            done
        }}
        clean_up() {{
            ask rm -f -v $name >/dev/null
            # The engine goes on creating a container after its client has been killed.
            [ "$status" -le 128 ] || {{ sleep 1; ask rm -f -v $name >/dev/null; }}
        }}
        abandon() {{
            for _ in $(seq {MAX_REMOVAL_ATTEMPTS}); do clean_up; sleep 1; done
        }}
        {_supervise(python, needs_shell)}"""


def _supervise(python: str | None, needs_shell: bool) -> str:
    """Returns code that relays the channel to the first program that `enter` can start.

    That is `sh`, or in an image without one, a Python. The controller sends nothing until one of
    them answers, so an attempt that fails consumes no input. The container's state goes to stderr,
    since stdout may by then be in the middle of a message.
    """
    usual = [name for name in script.PYTHON_CANDIDATES if not name.startswith("~")]
    pythons = [] if needs_shell else [python] if python else usual
    # An old Python could not even compile the bootstrap.
    run_argument = f"{script.CHECK_VERSION}exec(sys.argv.pop())"
    return f"""
        connect() {{
            errors=$($sudo $engine "$@" 2>&1 >&3 3>&- 4>&-)
            status=$?
        }}
        # Docker's exec reports a missing program on stdout.
        starts() {{
            enter "$@"
            case $status:$errors in
                12[67]: | 12[67]:*"executable file"* | 12[67]:*'exec: "'*) ;;
                {script.TOO_OLD_STATUS}:*) ;;
                *) return 0 ;;
            esac
            clean_up
            return 1
        }}
        report_state() {{
            for _ in "$@"; do
                state=$({_READ_STATE}) || state="failed $({_READ_STATE} 2>&1)"
                [ "$state" = "$first_state" ] || break
                sleep 0.2
            done
            {fact("state", "$state")} >&4
        }}
        status=0
        exec 3>&1 4>&2 2>/dev/null
        trap exit TERM
        {{
            cat
            exec >/dev/null
            sleep {EXIT_SECONDS}
            report_state once
            abandon
            kill 0
        }} | {{
            starts sh -c {shlex.quote(f"{NEXT_SCRIPT}; exec sh")} ||
                for python in {shlex.join(pythons)}; do
                    starts "$python" -c {shlex.quote(run_argument)} \\
                        {shlex.quote(script.bootstrap_source())} && break
                done
            [ -z "$errors" ] || (printf '%s\\n' "$errors" >&4)
            # The engine may notice that the container has stopped only after its client has.
            [ $status = 0 ] || report_state 1 2 3 4 5
            clean_up
            kill 0
        }}
        exit"""


def why_lost(facts: Mapping[str, str]) -> str | None:
    """Returns what happened to the agent's container, or None if it is running as before."""
    state, first_state = facts.get("state", ""), facts.get("first_state")
    if not state or state == first_state:
        return None
    status, _, details = state.partition(" ")
    is_temporary = first_state is None
    container = f"its {'temporary ' * is_temporary}container {facts['name']}"
    if status == "paused":
        return f"{container} was paused"
    if status in ("running", "restarting"):
        return None if is_temporary else f"{container} was restarted"
    if status == "failed" and "no such" not in details.lower():
        return f"{facts['engine'].title()} stopped answering for {container} ({details})"
    if status == "failed" or is_temporary:
        return f"{container} stopped" + ("" if is_temporary else ", and was removed")
    exit_code, is_out_of_memory, *_ = details.split()
    if is_out_of_memory == "true":
        return f"{container} stopped, because it ran out of memory"
    return f"{container} stopped" + (
        f", with exit status {exit_code}" if status == "exited" else ""
    )
