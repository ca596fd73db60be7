"""What the classifier can conclude from an error line, whichever program printed it."""

from dataclasses import replace

from ....checks.findings.connections import blocked
from ....checks.findings.fixes import command, in_job
from ....checks.findings.jobs import wrong_interface
from ....checks.findings.libraries import version_mismatch
from ....checks.findings.names import name_unresolved
from ....checks.findings.rdma import rdma_unusable
from ....checks.findings.shells import not_on_path
from ....checks.findings.variables import no_such_interface
from .. import kinds
from .signature import BLAMED_HOST, DOCTOR, KERNEL_LOG, TEST_RDMA, Blame, Role, Signature

FIREWALL_FIX = (
    "Allow all TCP ports between the hosts, including on {host}: the libraries use random ports."
)
MEMORY_FIX = "Use less memory (fewer DataLoader workers or ranks), or request more (Slurm's --mem)."
_GENERAL = Signature((), certainty="suspected", survivable=True, is_general=True)

PORT_IN_USE = Signature(
    (),
    kinds.port_in_use,
    "Another process, often an earlier run, is already listening on {port_name}.",
    "Find that process on {host} and stop it, or choose another port (torchrun's --master-port).",
    commands=(command(BLAMED_HOST, "ss", "-ltnp"),),
    rules_out_network=True,
    is_general=True,
    survivable=True,
)
ADDRESS_NOT_LOCAL = replace(
    _GENERAL,
    entry=kinds.address_not_local,
    evidence="A process tried to listen on {peer}, but its host does not have that address.",
    fix="Give each host one of its own addresses to listen on, and start any containers with "
    "--network host. List the addresses on the host that printed the error.",
    blames=Blame.PEER,
    unknown_peer="an IP address",
    commands=(command(None, "ip", "-br", "addr"),),
)
NOT_LISTENING = replace(
    ADDRESS_NOT_LOCAL,
    evidence="A process could not listen on {peer}. Either its host does not have that address, or "
    "another process uses {port_name}.",
    fix="On the host that printed the error, list the addresses and the listening processes.",
    role=Role.UNREACHABLE,
    commands=(command(None, "ip", "-br", "addr"), command(None, "ss", "-ltnp")),
)
UNRESOLVED = replace(
    _GENERAL,
    entry=name_unresolved,
    evidence="A process could not resolve {peer} to an IP address.",
    fix="Check the name's spelling. Add it to /etc/hosts on every host, or use an IP address "
    "instead.",
    role=Role.UNREACHABLE,
    blames=Blame.PEER,
    unknown_peer="a hostname",
)
MASTER_UNREACHABLE = Signature(
    (),
    kinds.master_unreachable,
    "Could not connect to the rendezvous address {peer}{on_port}. The address is "
    "wrong, nothing was listening there, or a firewall blocks the port.",
    "Check that --master-addr or --rdzv-endpoint is the master host's address, read that "
    "host's log, and open the port. If you use the c10d backend with a second NIC's address, "
    "add --rdzv-conf is_host=1 on that host.",
    Role.UNREACHABLE,
    blames=Blame.PEER,
    unknown_peer="of the master host",
    survivable=True,
    is_general=True,
    launcher="torchrun",
    suggests_launch_command=True,
)
BLOCKED = Signature(
    (),
    blocked,
    "Rendezvous succeeded, but a connection to {peer} was then rejected or timed out. Either a "
    "firewall blocks it, or that address is on a network that the connecting host is not on.",
    FIREWALL_FIX + " If there is no firewall, the wrong interface was used. {set_interface}",
    Role.UNREACHABLE,
    "suspected",
    Blame.PEER,
    is_connect_failure=True,
)
WRONG_INTERFACE = replace(
    BLOCKED,
    entry=wrong_interface,
    evidence="A rank could not connect to {peer}. Usually the library chose an interface that does "
    "not reach the other hosts.",
    fix="{set_interface} If it still fails, allow all TCP ports between the hosts.",
    suggests_launch_command=True,
)
REFUSED = replace(
    BLOCKED,
    entry=kinds.peer_died,
    evidence="A connection to {peer} was refused. The rank there had already exited, a firewall "
    "rejects the TCP port, or the library chose an address that leads elsewhere.",
    fix="Look for the first error in the log from {host}. If there is none, allow all TCP ports "
    "between the hosts, and check that the address is on the network between them.",
    role=Role.PEER_LOST,
)
NO_ANSWER = replace(
    _GENERAL,
    entry=blocked,
    evidence="A connection to {peer}{on_port} timed out or found no route. The address is wrong, "
    "that host is down, or a firewall blocks it.",
    fix="Check the address, and allow the connection in the firewall of {host}. netbench doctor "
    "tests the connections between the hosts.",
    role=Role.UNREACHABLE,
    blames=Blame.PEER,
    commands=(DOCTOR,),
)
NOT_CONNECTED = replace(
    NO_ANSWER,
    entry=kinds.connect_failed,
    evidence="A process could not connect to {peer}{on_port}. The server there had not "
    "started or had exited, it listens on another address, or a firewall rejects the port.",
    fix="Read the server's log. On {host}, check that it listens on that address and port, and not "
    "only on 127.0.0.1.",
    role=Role.PEER_LOST,
    commands=(command(BLAMED_HOST, "ss", "-ltnp"),),
)
ADDRESS_EXCLUDED = replace(
    NO_ANSWER,
    entry=wrong_interface,
    evidence="A process could not connect to {peer}, because that address is not in the subnet "
    "that the job is set to use.",
    fix="Change the job's netmask or interface setting to the network between the hosts. netbench "
    "doctor finds that network.",
)
WEB_REQUEST_FAILED = replace(
    NO_ANSWER,
    entry=kinds.connect_failed,
    evidence="An HTTP request to {peer} got no answer.",
    fix="If that server is on the internet, check that every host can reach it (DNS, "
    "HTTPS_PROXY), or download the files beforehand. If it is your own, check that it is running "
    "and that no_proxy lists it.",
    unknown_peer="a server",
    is_general=False,
    commands=(),
)
PEER_SILENT = replace(
    NO_ANSWER,
    entry=kinds.collective_timeout,
    evidence="A connection to {peer} stopped getting answers. Either that host went down or was "
    "overloaded, or the network dropped its packets.",
    fix="Check that {host} stayed up, and read its log. If it did, check the links with netbench "
    "doctor.",
)
PEER_LOST = replace(
    _GENERAL,
    entry=kinds.peer_died,
    evidence="The connection to {peer} was closed by the other end, usually because a process "
    "there exited. A firewall or NAT between the hosts can also reset a connection. These logs do "
    "not show which.",
    fix="Find the first error in the log from {host}, or pass the logs of all the hosts together. "
    "If there is none, look for a killed process or a reboot in that host's kernel log.",
    role=Role.PEER_LOST,
    blames=Blame.PEER,
    commands=(KERNEL_LOG,),
)
WORKER_DIED = replace(
    PEER_LOST,
    evidence="One of the job's processes died or stopped responding, and these logs do not show "
    "why. Often its host ran out of memory, or it crashed.",
    fix="Look for an earlier error from that process. If there is none, look for a killed process "
    "or a GPU fault in the kernel log of its host.",
)
RANKS_MISSING = replace(
    _GENERAL,
    entry=kinds.ranks_missing,
    evidence="The job timed out while waiting for all its processes to join. Some never started, "
    "exited, were slow, or could not connect.",
    fix="Start the job on every host, with the same address and number of processes, and read the "
    "logs of the hosts that did not join.",
    role=Role.WAITING,
    blames=Blame.NOBODY,
)
STALLED = replace(
    _GENERAL,
    entry=kinds.collective_timeout,
    evidence="{process} timed out waiting for another process. The log does not show whether that "
    "process hung or was slow, or the network stalled.",
    fix="Look for an earlier error in the logs of all the hosts. If there is none, check the links "
    "with netbench doctor.",
    role=Role.PEER_LOST,
    commands=(DOCTOR,),
)
RDMA_FAILED = replace(
    _GENERAL,
    entry=rdma_unusable,
    evidence="{process} could not set up or use an RDMA device or connection.",
    fix="Check that the RDMA device on {host} is active and has an IP address, and start any "
    "containers with --device /dev/infiniband. Then test RDMA.",
    role=Role.UNREACHABLE,
    commands=(TEST_RDMA,),
)
FABRIC_FAILED = replace(
    RDMA_FAILED,
    evidence="{process} could not open or use its fabric device through libfabric (OFI) or PSM. "
    "The device is missing, down or busy, or the wrong provider was chosen.",
    fix="On {host}, check that the device's link is active, list the libfabric providers, and "
    "check FI_PROVIDER. With libfabric, FI_PROVIDER=tcp avoids the device, but is slower.",
    commands=(in_job(command(BLAMED_HOST, "fi_info", "-l")),),
)
NO_PROCESS_MANAGER = replace(
    _GENERAL,
    entry=kinds.srun_without_pmi,
    evidence="The ranks were started without a process management interface (PMI) that their MPI "
    "supports.",
    fix="Start them with the mpirun of the MPI that the program was built with. With srun, pass "
    "--mpi=pmix or --mpi=pmi2, if your cluster lists that plugin.",
    blames=Blame.NOBODY,
    commands=(command(None, "srun", "--mpi=list"),),
)
NO_INTERFACE = replace(
    _GENERAL,
    entry=no_such_interface,
    evidence="{process} found no usable network interface or NIC, or not the one that it was "
    "told to use.",
    fix="On each host, select only NICs that exist there and are up, in variables such as "
    "NCCL_SOCKET_IFNAME, NCCL_IB_HCA and UCX_NET_DEVICES. netbench doctor prints the settings to "
    "use.",
    role=Role.UNREACHABLE,
    commands=(DOCTOR,),
)
VERSIONS_DIFFER = replace(
    _GENERAL,
    entry=version_mismatch,
    evidence="{process} found software versions that do not work together{versions}.",
    fix="Install the same versions on every host, with packages that were built for each other.",
    role=Role.EXCEPTION,
)
GPU_OUT_OF_MEMORY = replace(
    _GENERAL,
    entry=kinds.gpu_out_of_memory,
    evidence="{process} ran out of GPU memory.",
    fix="Use a smaller batch or shorter sequences, or stop other processes that use that GPU on "
    "{host}.",
    commands=(command(BLAMED_HOST, "nvidia-smi"),),
)
TOO_FEW_GPUS = replace(
    _GENERAL,
    entry=kinds.too_few_gpus,
    evidence="The job asks for more GPUs than are visible to {process}.",
    fix="Check how many GPUs {host} has, and check CUDA_VISIBLE_DEVICES. To use the GPUs of "
    "several hosts, start the job in its multi-node mode.",
    commands=(in_job(command(BLAMED_HOST, "nvidia-smi", "-L")),),
)
OUT_OF_MEMORY = replace(
    _GENERAL,
    entry=kinds.out_of_memory,
    evidence="{process} could not allocate memory.",
    fix=MEMORY_FIX,
    role=Role.KILLED,
)
DISK_FULL = replace(
    _GENERAL,
    entry=kinds.disk_full,
    evidence="{process} could not write, because a file system or a quota is full.",
    fix="Free some space on {host}, or write elsewhere. Check /tmp and /dev/shm too.",
    role=Role.EXCEPTION,
    commands=(in_job(command(BLAMED_HOST, "df", "-h")),),
)
DENIED = replace(
    _GENERAL,
    entry=kinds.permission_denied,
    evidence="{process} was denied access to a file, a device or a system call.",
    fix="On {host}, check the permissions of what the line names. In a container, check its user, "
    "mounts and capabilities.",
    role=Role.EXCEPTION,
)
LIBRARY_MISSING = replace(
    _GENERAL,
    entry=not_on_path,
    evidence="{process} could not load a shared library. Either it is not installed there, or "
    "LD_LIBRARY_PATH differs in a shell that is started over ssh.",
    fix="Install the library at the same path on every host, and pass LD_LIBRARY_PATH to the ranks "
    "(mpirun's -x or --prefix).",
    role=Role.EXCEPTION,
)
FILE_MISSING = replace(
    _GENERAL,
    entry=kinds.program_error,
    evidence="{process} could not find a file.",
    fix="Check that the file in that line exists at the same path on every host.",
    role=Role.EXCEPTION,
)
BAD_BUFFER = replace(
    _GENERAL,
    entry=kinds.program_error,
    evidence="{process} passed an invalid buffer to a socket call (EFAULT, errno 14). That is a "
    "fault in the process itself, and not in its peer or the link.",
    fix="Check that the buffer is in CPU memory and has not been freed: Gloo, for example, cannot "
    "send a GPU tensor. If the library chose the buffer, update the library.",
    role=Role.EXCEPTION,
)
CRASHED = Signature(
    (),
    kinds.rank_crashed,
    "{process} crashed in native code, and the log does not say why.",
    "Run with PYTHONFAULTHANDLER=1, or under a debugger, to see where. After a bus error, "
    "check that /dev/shm has free space.",
    Role.CRASH,
)

SIGNATURES = (
    *(PORT_IN_USE, ADDRESS_NOT_LOCAL, NOT_LISTENING, UNRESOLVED, MASTER_UNREACHABLE, REFUSED),
    *(NO_ANSWER, NOT_CONNECTED, WEB_REQUEST_FAILED, PEER_SILENT, PEER_LOST, WORKER_DIED),
    *(RANKS_MISSING, STALLED, RDMA_FAILED, FABRIC_FAILED, NO_INTERFACE, VERSIONS_DIFFER),
    *(GPU_OUT_OF_MEMORY, OUT_OF_MEMORY, DISK_FULL, DENIED, LIBRARY_MISSING, FILE_MISSING, CRASHED),
    *(ADDRESS_EXCLUDED, NO_PROCESS_MANAGER, TOO_FEW_GPUS, BAD_BUFFER),
)
