"""Signatures for the connection errors that say more than the classifier can read from a line."""

from dataclasses import replace

from ....checks.findings.addressing import duplicate_address
from ....checks.findings.connections import blocked
from ....checks.findings.fixes import command, in_job
from ....checks.findings.jobs import wrong_interface
from ....checks.findings.libraries import nccl_on_sockets
from ....checks.findings.names import name_is_ipv6, name_is_loopback, name_unresolved
from ....checks.findings.variables import no_such_interface
from .. import kinds
from . import context
from .failures import BLOCKED, FIREWALL_FIX, MASTER_UNREACHABLE, REFUSED, WRONG_INTERFACE
from .signature import (
    BLAMED_HOST,
    DOCTOR,
    GAP,
    NAME,
    Blame,
    Role,
    Signature,
    below,
    optional_below,
)

# The environment variables that select each library's network interface.
NCCL, GLOO = ("NCCL_SOCKET_IFNAME",), ("GLOO_SOCKET_IFNAME",)
MPI, UCX = ("OMPI_MCA_btl_tcp_if_include",), ("UCX_NET_DEVICES",)
_LOOPBACK = r"\[(?P<name>127\.[\d.]+|::1)\]:\d+"
_NOT_AN_IP_ADDRESS = r"(?![\d.]+[,\s]|[\da-f]*:)"


def _mpi_connect_error(errors: str) -> tuple[str, ...]:
    return (
        r"WARNING: Open MPI failed to TCP connect"
        + below(r"connect\(\) to (?P<peer>\S+):\d+ failed")
        + below(f"Error: +(?:{errors})"),
    )


# Replaces any connection failure whose address cannot lead to another host, such as docker0's.
HOST_ONLY_ADDRESS = Signature(
    (),
    wrong_interface,
    "A rank tried to connect to its peer at {peer}, which is not on a network between the hosts.",
    "{set_interface} Start any containers with --network host.",
    certainty="suspected",
    blames=Blame.PEER,
    suggests_launch_command=True,
)
_UNRESOLVED_HOSTNAME = Signature(
    (
        rf"network addresses of \({_NOT_AN_IP_ADDRESS}(?P<peer>{NAME}), \d+\) cannot be retrieved "
        r"\(gai error: (?:-2|-3|8|11001) ",
    ),
    name_unresolved,
    "The hostname {peer} does not resolve on a host that needs to connect to it.",
    "Add {host} to /etc/hosts on every host, or use its IP address instead.",
    Role.UNREACHABLE,
    blames=Blame.PEER,
    suggests_launch_command=True,
)
_NO_INTERFACE = Signature(
    (
        "Bootstrap : no socket interface found",
        "NET/Socket : no interface found",
        "No usable listening interface found",
    ),
    no_such_interface,
    "NCCL found no interface for {process}: NCCL_SOCKET_IFNAME matches no interface that has an IP "
    "address.",
    "{set_interface}",
    interface_variables=NCCL,
    suggests_launch_command=True,
)
_NO_TRANSPORT = Signature(
    (
        r" transport to .{1,300}: \w+/\S+ - ",
        "no active messages transport to",
        "no usable transports/devices",
    ),
    kinds.ucx_no_transport,
    "For {process}, none of the enabled UCX transports reaches the peer.",
    "Unset UCX_TLS and UCX_NET_DEVICES, or add tcp to UCX_TLS. Then compare the UCX transports on "
    "{host} with those on the other hosts.",
    commands=(in_job(command(BLAMED_HOST, "ucx_info", "-d")),),
)

SIGNATURES = (
    _NO_INTERFACE,
    replace(
        _NO_INTERFACE,
        patterns=(rf"Unable to find address for: (?P<name>{NAME}|\S{{1,80}})",),
        evidence="Gloo found no interface {name} with an IP address for {process}. "
        "GLOO_SOCKET_IFNAME accepts only exact names: no prefixes, = or ^.",
        interface_variables=GLOO,
    ),
    replace(
        _NO_INTERFACE,
        patterns=(
            "An invalid value was given for btl_tcp_if_include"
            + optional_below(f"Local host: +(?P<host>{NAME})"),
        ),
        evidence="Open MPI's btl_tcp_if_include matches no interface on {host}.",
        interface_variables=MPI,
        requires=context.MPI_UNREACHABLE,
    ),
    Signature(
        (
            rf"] connect {_LOOPBACK}\S*: \w",
            rf"SO_ERROR: [\w ]{{1,40}}, remote={_LOOPBACK}",
            rf"connect: [\w ]{{1,40}}, remote={_LOOPBACK}",
        ),
        name_is_loopback,
        "Gloo tried to connect to its peer at {name}. The peer's hostname resolves to loopback on "
        "the peer itself, which is the default on Debian and Ubuntu.",
        "{set_interface} Or map each hostname to its real IP address in that host's /etc/hosts.",
        Role.UNREACHABLE,
        blames=Blame.NOBODY,
        interface_variables=GLOO,
        suggests_launch_command=True,
    ),
    Signature(
        (r"ss1\.ss_family == ss2\.ss_family",),
        name_is_ipv6,
        "Gloo chose an IPv6 address on one host and an IPv4 address on another.",
        "{set_interface}",
        blames=Blame.NOBODY,
        interface_variables=GLOO,
        suggests_launch_command=True,
    ),
    Signature(
        (r"Unable to resolve hostname to a \(local\) address",),
        name_unresolved,
        "For {process}, the hostname does not resolve to a local address, so Gloo advertised the "
        "loopback address to its peers.",
        "{set_interface} Or map the hostname to its real IP address in /etc/hosts.",
        Role.UNREACHABLE,
        interface_variables=GLOO,
        suggests_launch_command=True,
        requires=context.GLOO_MESH_FAILED,
    ),
    replace(_UNRESOLVED_HOSTNAME, role=Role.CAUSE, requires=context.STORE_CONNECT_FAILED),
    _UNRESOLVED_HOSTNAME,
    replace(
        _UNRESOLVED_HOSTNAME,
        patterns=(rf"unable to get host address for (?P<peer>{NAME})",),
        evidence="MPICH's proxy cannot resolve the hostname {peer}. Ignore its hint about "
        "firewalls.",
        fix="Add {host} to /etc/hosts on every host, or pass its IP address in mpiexec's "
        "-localhost option.",
        role=Role.CAUSE,
        suggests_launch_command=False,
    ),
    # This wraps the store's own error, which says more if it is in the log.
    replace(
        MASTER_UNREACHABLE,
        patterns=("Error: The connection to the C10d store has failed",),
        role=Role.SIGNALLED,
        certainty="suspected",
    ),
    replace(BLOCKED, patterns=("Connect: exceeded timeouts",), interface_variables=NCCL),
    replace(REFUSED, patterns=(r"Connect: exceeded retries \(",), interface_variables=NCCL),
    Signature(
        # These are the numbers of NCCL's socket types for its TCP and its RDMA transport.
        (r"socketFinalizeAccept\b.{0,300}: wrong type (?:4 != 3|3 != 4)",),
        nccl_on_sockets,
        "NCCL on {host} and on a peer chose different transports, TCP and RDMA, which cannot work.",
        "Make RDMA work on every host, or set NCCL_IB_DISABLE=1 on all of them. netbench doctor "
        "shows which hosts can use RDMA.",
        commands=(DOCTOR,),
    ),
    replace(
        WRONG_INTERFACE,
        patterns=_mpi_connect_error("(?!Connection refused)[A-Z]"),
        interface_variables=MPI,
        launcher="mpirun",
    ),
    replace(
        WRONG_INTERFACE,
        patterns=(rf"Gloo connectFullMesh failed with {GAP}no error",),
        evidence="Gloo's ranks could not connect to each other, and the log does not give the "
        "address. Usually a hostname resolves to loopback or to the wrong interface.",
        role=Role.WAITING,
        interface_variables=GLOO,
    ),
    replace(REFUSED, patterns=_mpi_connect_error("Connection refused"), interface_variables=MPI),
    Signature(
        (
            "received unexpected process identifier",
            "accepted a TCP connection from what appears",
        ),
        duplicate_address,
        "Open MPI connected to a peer's address but reached a different process. The hosts have "
        "the same IP address, usually on docker0.",
        "{set_interface}",
        interface_variables=MPI,
        launcher="mpirun",
        suggests_launch_command=True,
    ),
    replace(
        WRONG_INTERFACE,
        patterns=("detected an inbound MPI TCP connection request from a peer",),
        evidence="Open MPI dropped a connection from an unexpected address. This happens on hosts "
        "with several interfaces.",
        is_connect_failure=False,
        interface_variables=MPI,
        launcher="mpirun",
    ),
    replace(
        WRONG_INTERFACE,
        patterns=("MPI processes are unable to reach each other",),
        evidence="Open MPI found no transport or network that joins two of the ranks.",
        fix="Include tcp and self in Open MPI's btl setting. {set_interface}",
        role=Role.WAITING,
        is_connect_failure=False,
        interface_variables=MPI,
        launcher="mpirun",
    ),
    Signature(
        (
            "A process or daemon was unable to complete a TCP connection"
            + optional_below(f"Remote host: +(?P<peer>{NAME})"),
            rf'unable to connect from "{NAME}" to "(?P<peer>{NAME})"',
            rf"unable to connect to server (?P<peer>{NAME}) at port",
            "A daemon failed to report back"
            + below(f"Local host: +(?P<peer>{NAME})")
            + below(r"Daemon exit status: 1\b"),
        ),
        blocked,
        "The launcher's daemon started on another host, but could not connect back to {peer}.",
        FIREWALL_FIX,
        Role.UNREACHABLE,
        "suspected",
        Blame.PEER,
    ),
    Signature(
        (
            "does not know how to route a message to the specified daemon"
            + optional_below(f"target node: +(?P<peer>{NAME})"),
        ),
        blocked,
        "Open MPI has no connection to its daemon on {peer}.",
        FIREWALL_FIX,
        Role.WAITING,
        "suspected",
        Blame.PEER,
    ),
    _NO_TRANSPORT,
    # Only suspected, because UCX prints the same words after any failed connection attempt.
    replace(
        _NO_TRANSPORT,
        patterns=(r"ucp_ep_create\(proc=\d+\) failed: Destination is unreachable",),
        role=Role.WAITING,
        certainty="suspected",
    ),
    Signature(
        (
            r"waiting for clients\. (?P<joined>\d+)/(?P<ranks>\d+) clients joined",
            *(
                rf"{words} store based barrier{GAP}"
                r"world_size=(?P<ranks>\d+), (?:worker_count|num_workers_joined)=(?P<joined>\d+)"
                for words in ("initializing process group in", "Waiting in")
            ),
        ),
        kinds.ranks_missing,
        "Only {joined} of the {ranks} expected ranks or hosts joined the job in time.",
        "Make --nnodes or the world size match the number that you start, and read the logs of the "
        "hosts that did not join.",
        Role.WAITING,
        blames=Blame.NOBODY,
        is_general=True,
        launcher="torchrun",
        suggests_launch_command=True,
    ),
    Signature(
        (
            "ranks has already checked in",
            "Invalid rank requested",
            "mismatch in rank count from procs",
            "unexpectedly tried to connect with a different",
        ),
        kinds.ranks_missing,
        "Two processes joined with the same rank, or the ranks do not fit the world size. They are "
        "numbered wrongly, one was restarted, or two jobs share a rendezvous address.",
        "Stop the processes of any earlier run. Give each host its own node rank (process_id in "
        "JAX) and the same world size, and start them all together.",
        certainty="suspected",
        blames=Blame.NOBODY,
    ),
    Signature(
        (r"RendezvousTimeoutError(?![(\w])",),
        kinds.ranks_missing,
        "The rendezvous endpoint was reachable, but too few hosts joined in time.",
        "Start torchrun on as many hosts as --nnodes says, all with the same --rdzv-id and "
        "--rdzv-endpoint, and read the logs of those that did not join.",
        Role.WAITING,
        blames=Blame.NOBODY,
        launcher="torchrun",
        suggests_launch_command=True,
    ),
    Signature(
        (r"wait timeout after \d+ms, keys", r"Error: Socket Timeout", "got error: Socket Timeout"),
        kinds.ranks_missing,
        "{process} timed out waiting for another rank in PyTorch's TCPStore. That rank never "
        "started, had exited, or was busy for longer than the timeout.",
        "Read the other ranks' logs, starting with rank 0. If a rank was only slow, pass a longer "
        "timeout to init_process_group.",
        Role.PEER_LOST,
        "suspected",
    ),
)
