"""llama.cpp, MLX, JAX, Ray, vLLM and SGLang: their own messages, and advice in their own terms."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from ....checks.findings.fixes import command, in_job
from .. import kinds
from . import failures, gpus
from .signature import DOCTOR, GAP, KERNEL_LOG, NAME, Blame, Role, Signature, below, optional_below


class Engine(NamedTuple):
    #: Matches an error line that the engine itself printed.
    own_line: re.Pattern[str]
    #: Matches any line that shows that the job uses the engine.
    context: Signature
    #: Replaces the fix and the commands of a general conclusion, by its finding code.
    advice: Mapping[str, str]


def _engine(own_line: str, context: tuple[str, ...], **advice: str) -> Engine:
    by_code = {name.replace("_", "-"): fix for name, fix in advice.items()}
    return Engine(re.compile(own_line), Signature(context, role=Role.CONTEXT), by_code)


_RPC_SERVER = (
    "Start rpc-server on {host} with -H and that host's own address: by default it listens only on "
    "127.0.0.1. Check the address and port in --rpc, and open that port."
)
_MLX_HOSTFILE = (
    "Check each host's addresses in the hostfile, and read the other ranks' output. On macOS, "
    "allow Python in the firewall and under Privacy & Security, Local Network."
)
# In order of precedence: SGLang imports vLLM, and both can run on Ray.
ENGINES = (
    _engine(
        r"ggml|RPC server|llama_",
        ("ggml_", "ggml-rpc", "llama_model_", "Starting RPC server"),
        connect_failed=_RPC_SERVER,
        blocked=_RPC_SERVER,
        peer_died="Read the output of each rpc-server for its first error, which is often a lack "
        "of memory. If there is none, check that every host runs the same llama.cpp build.",
        gpu_out_of_memory="Put fewer layers on that device (-ngl, --tensor-split), or use a "
        "smaller context (-c).",
    ),
    _engine(
        r"\[(?:ring|jaccl|METAL)\]",
        (r"\[ring\] ", r"\[jaccl\] ", r"\[METAL\] "),
        connect_failed=_MLX_HOSTFILE,
        blocked=_MLX_HOSTFILE,
        address_not_local="In the hostfile, list under each host's ips only addresses that the "
        "host has now. A self-assigned 169.254 address can change after a restart.",
        port_in_use="Stop the ranks of an earlier run on {host}, or pass another --starting-port "
        "to mlx.launch.",
        rdma_unusable="On each Mac, enable RDMA with rdma_ctl in Recovery, turn Thunderbolt Bridge "
        "off, and give each Thunderbolt port an IPv4 address. Check that the hostfile names the "
        "device that is cabled to each peer.",
        peer_died="Read the output of the rank that mlx.launch reports as having exited first.",
        gpu_out_of_memory="Use a smaller model or context, or more Macs.",
    ),
    _engine(
        r"jax|[Cc]oordination ?[Ss]ervice",
        ("jax/_src/distributed", "jax_worker", "CoordinationService/", "JAX distributed service"),
        master_unreachable="Check that coordinator_address is an address of process 0's host, "
        "that process 0 is running, and that the port is open. Unset any HTTP proxy variables.",
        ranks_missing="Start as many processes as num_processes says, each with its own "
        "process_id, and read the logs of the tasks that are listed as timed out. If they are only "
        "slow, raise initialization_timeout.",
    ),
    _engine(
        r"GCS|[Rr]aylet|\bactor\b|ray\.exceptions",
        (),
        master_unreachable="Check that the Ray head is running on {host}, that --address is the "
        "one that it printed, and that the port is open. The head's gcs_server.out, in "
        "/tmp/ray/session_latest/logs, shows whether it failed.",
        peer_died="On the worker's node, read its log and raylet.out in "
        "/tmp/ray/session_latest/logs, and look for a killed process in the kernel log.",
    ),
    _engine(
        r"sglang",
        ("sglang/srt/", r"sglang\.launch_server", "server_args=ServerArgs", "Received sigquit"),
        address_not_local="Check that --dist-init-addr is an address of the host with --node-rank "
        "0, and set SGLANG_HOST_IP on each host to that host's own address.",
        master_unreachable="Pass the same --dist-init-addr on every host: an address of the host "
        "with --node-rank 0. Read that host's log, and open the port.",
        ranks_missing="Start SGLang on as many hosts as --nnodes says, each with its own "
        "--node-rank, and read their logs. If they are only slow, raise --dist-timeout.",
        port_in_use="Stop the earlier server on {host}, or choose another --port or "
        "--dist-init-addr port.",
        gpu_out_of_memory="Stop other processes that use that GPU on {host}, or lower "
        "--mem-fraction-static or --context-length.",
    ),
    _engine(
        r"vllm",
        ("vllm/", "vLLM API server", r"\(EngineCore", r"\(VllmWorker"),
        address_not_local="Set VLLM_HOST_IP on each host to that host's own address. Check that "
        "--master-addr or --data-parallel-address is an address of the first host, and start any "
        "containers with --network host.",
        master_unreachable="Set VLLM_HOST_IP on each host to its own address on the network "
        "between the hosts, and check --master-addr. Read the first host's log, and open the port.",
        ranks_missing="Start vLLM on every host, with --headless on all but the first, and read "
        "their logs. Check that VLLM_HOST_IP on each host is its own address.",
        port_in_use="Stop the earlier server on {host}, or choose another --port or --master-port.",
        gpu_out_of_memory="Stop other processes that use that GPU on {host}, lower "
        "--max-model-len, or adjust --gpu-memory-utilization.",
    ),
)

_USES_LLAMA_CPP = ENGINES[0].context
_LLAMA_CPP = (
    # llama.cpp goes on without that server, and fails later for lack of its memory.
    replace(
        failures.NOT_CONNECTED,
        patterns=(rf"Failed to connect to (?P<peer>{NAME}):(?P<port>\d+)[ \r]*$",),
        role=Role.CAUSE,
        requires=_USES_LLAMA_CPP,
    ),
    replace(
        failures.VERSIONS_DIFFER,
        patterns=(
            r"RPC server version mismatch: (?P<version>[\d.]+)"
            + optional_below(rf"(?:connect to|handshake failed for) (?P<peer>{NAME}):\d"),
        ),
        evidence="The llama.cpp RPC server on {host} uses protocol version {version}, which this "
        "client does not support.",
        fix="Build the same llama.cpp on every host, and restart rpc-server.",
        role=Role.CAUSE,
        certainty="proved",
        blames=Blame.PEER,
    ),
    replace(
        failures.VERSIONS_DIFFER,
        patterns=("Expected HELLO command", "HELLO request size mismatch"),
        evidence="The llama.cpp RPC server did not understand a client's first message, as happens "
        "when they are different versions.",
        fix="Build the same llama.cpp on every host, and restart rpc-server.",
    ),
    replace(
        failures.PEER_LOST,
        patterns=("Remote RPC server crashed", r"ggml-rpc\.cpp:\d+: GGML_ASSERT\(status\)"),
        survivable=False,
    ),
    replace(failures.NOT_LISTENING, patterns=("Failed to create server socket",)),
)
_MLX = (
    replace(
        failures.RDMA_FAILED,
        patterns=(
            r"\[jaccl\] (?:No IPv4-mapped GID|Could not (?:find|open) device|Register memory"
            r"|Couldn't (?:allocate protection|create completion)|\w+ failed with error code)",
        ),
    ),
    replace(
        failures.STALLED,
        patterns=("Command buffer execution failed: Caused GPU Timeout",),
        evidence="macOS ended a GPU command of {process} that took too long. In a distributed job, "
        "the GPU was often waiting for a slower rank.",
        fix="Run MLX's distributed operations on the CPU stream (stream=mx.cpu), use a smaller "
        "batch, and check that no Mac is swapping.",
        role=Role.CRASH,
        commands=(),
    ),
)
_JAX = (
    replace(
        failures.MASTER_UNREACHABLE,
        patterns=(
            "DEADLINE_EXCEEDED: Deadline Exceeded" + below("CoordinationService/RegisterTask"),
            "CoordinationService/RegisterTask" + below("Deadline Exceeded"),
        ),
        certainty="suspected",
    ),
    replace(failures.RANKS_MISSING, patterns=("as cluster registration failed",)),
    replace(
        failures.STALLED,
        patterns=("threads to join the rendezvous, but", "Shutdown barrier has failed"),
    ),
)
_RAY = (
    replace(
        failures.MASTER_UNREACHABLE,
        patterns=("Could not find any running Ray instance",),
        evidence="No Ray cluster is running on the host that started the job.",
        fix="Start Ray on that host first, or set RAY_ADDRESS to the head's address.",
        blames=Blame.NOBODY,
        is_general=False,
        suggests_launch_command=False,
    ),
    replace(
        failures.VERSIONS_DIFFER,
        patterns=(
            "Version mismatch: The cluster was started with"
            + below(r"Ray: (?P<ray>[\w.]+)")
            + below(r"Python: (?P<python>[\w.]+)")
            + optional_below(f"process on node (?P<host>{NAME})"),
        ),
        evidence="The version of Ray or Python on {host} differs from the head node's, which has "
        "Ray {ray} and Python {python}.",
        fix="Install the same Ray and Python on every host, and restart Ray there.",
        role=Role.CAUSE,
        certainty="proved",
    ),
    Signature(
        (
            rf"The node with node id: \w+ and (?:address|ip): (?P<peer>{NAME}) {GAP}marked dead",
            "has been marked dead because the",
            "has mistakenly been marked (?:as )?dead",
            r"This node has bee\w marked as dead",
            rf"dead or unavailable\.(?:\s.{{0,40}}){{0,4}}?[Nn]ode IP: (?P<peer>{NAME})",
            "The actor is dead because its node has died",
        ),
        kinds.node_failure,
        "Ray lost contact with {host}. It crashed, was preempted or overloaded, or lost its "
        "network connection.",
        "On that node, read raylet.out and the kernel log. If the node stayed up, check its link "
        "with netbench doctor.",
        Role.KILLED,
        blames=Blame.PEER,
        commands=(KERNEL_LOG, DOCTOR),
    ),
    Signature(
        (
            "No available node types can fulfill resource request",
            "Cannot provide a placement group of",
            r"Waiting for creating a placement group of specs for (?:[3-9]\d|\d{3,}) seconds",
            r"number of required \w+ exceeds the total number of available",
            "Every node should have a unique IP address",
            r"Current node has no \w+ available",
            "Ray does not allocate any GPUs on the driver node",
        ),
        kinds.ray_placement,
        "Ray's nodes do not have the IP addresses, free GPUs or other resources that the job "
        "expects.",
        "On the head node, check that Ray lists every node and GPU. For vLLM, make VLLM_HOST_IP on "
        "each node match that node's address in Ray (--node-ip-address).",
        commands=(in_job(command(None, "ray", "status")),),
        blames=Blame.NOBODY,
        survivable=True,
    ),
)
_NO_ROOM_FOR_CACHE = replace(
    gpus.OUT_OF_MEMORY,
    patterns=(
        "No available memory for the cache blocks",
        "larger than the (?:available KV cache memory|maximum number of tokens that can be st)",
        r"Not enough memory\. Please try to increase --mem-fraction-static",
    ),
    evidence="{process} has too little GPU memory left for the KV cache after loading the model.",
    fix="Raise the server's share of GPU memory (vLLM's --gpu-memory-utilization, SGLang's "
    "--mem-fraction-static), shorten the context, or use more GPUs. Stop other processes that use "
    "the GPUs on {host}.",
    is_general=False,
)
_SERVERS = (
    replace(failures.STALLED, patterns=(r"atchdog timeout \(self\.watchdog_timeout",)),
    # vLLM also says this while it compiles a model.
    replace(
        failures.STALLED,
        patterns=("No available shared memory broadcast block found",),
        role=Role.SIGNALLED,
    ),
    _NO_ROOM_FOR_CACHE,
    replace(
        _NO_ROOM_FOR_CACHE,
        patterns=(
            rf"Free memory on device {GAP}on startup is less than",
            "Error: The memory capacity is unbalanced",
        ),
        evidence="A GPU has less free memory than {process} expects, usually because another "
        "process uses it.",
        fix="Stop the other processes that use the GPUs on {host}. To share a GPU with them, lower "
        "vLLM's --gpu-memory-utilization.",
    ),
    replace(
        failures.RANKS_MISSING,
        patterns=("but there are other ranks that didn't finish loading",),
        evidence="Some ranks did not finish loading the model in time. They ran out of memory, or "
        "their storage is slow.",
    ),
)

SIGNATURES = (*(engine.context for engine in ENGINES), *_LLAMA_CPP, *_MLX, *_JAX, *_RAY, *_SERVERS)
