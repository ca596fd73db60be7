"""The findings that only a job's log can show."""

from ...checks.findings.entry import Entry

rank_divergence = Entry(
    "rank-divergence",
    "A rank stopped running collectives: a log or a dump shows it behind the others, or somewhere "
    "else in the program.",
    fix="Check the program for uneven batches or code that only rank 0 runs",
)
collective_timeout = Entry(
    "stall",
    "A log shows a collective timeout, with no earlier error and no rank that stopped running "
    "collectives.",
    fix="Read every rank's log; then suspect the network and run a long `verify`",
    variant="collective-timeout",
)
collective_mismatch = Entry(
    "collective-mismatch",
    "The ranks ran different collectives, or passed tensors of different sizes to the same one.",
    fix="`TORCH_DISTRIBUTED_DEBUG=DETAIL` shows which collective",
)
bad_mpi_buffer = Entry(
    "bad-mpi-buffer",
    "A buffer was freed before its `Isend` finished, or a length is wrong.",
    fix="Keep each buffer until its request completes",
)
fork_after_mpi = Entry(
    "fork-after-mpi",
    "The program forked after MPI was initialised.",
    fix="Start DataLoader workers with `spawn`",
)
program_error = Entry(
    "program-error",
    "The program raised an exception that names no other cause, or one of its GPU kernels failed.",
    fix="Read that rank's traceback",
)
rank_crashed = Entry(
    "rank-crashed",
    "A rank died of a signal such as SIGSEGV, and the log does not say why.",
    fix="`PYTHONFAULTHANDLER=1`, or a debugger",
)
out_of_memory = Entry(
    "out-of-memory",
    "A host or a job ran out of memory. This is only suspected if the log shows just a SIGKILL.",
    fix="Use less memory, or request more",
)
gpu_out_of_memory = Entry(
    "gpu-out-of-memory", "A GPU's memory was full.", fix="Use a smaller batch"
)
gpu_fault = Entry(
    "gpu-fault", "A GPU's memory, NVLink or PCIe link failed.", fix="Reset or replace the GPU"
)
gpu_direct_broken = Entry(
    "gpu-direct-broken",
    "A NIC or another GPU cannot access a GPU's memory directly.",
    fix="Disable ACS; load `nvidia-peermem`",
)
p2p_check_failed = Entry(
    "p2p-broken",
    "A log shows that NCCL's own check of a pair of GPUs (`NCCL_RUN_DIAGNOSTICS=1`) failed.",
    fix="Set `NCCL_P2P_DISABLE=1`, and run `doctor` on that host",
    variant="nccl-diagnostics",
)
duplicate_gpu = Entry("duplicate-gpu", "Two ranks use the same GPU.", fix="`torch.cuda.set_device`")
too_few_gpus = Entry(
    "too-few-gpus",
    "A rank requested a GPU that is not visible to it.",
    fix="Start one rank per GPU",
)
driver_too_old = Entry(
    "driver-too-old",
    "The GPU driver is too old for the program's CUDA version.",
    fix="Update the driver, or install a build for an older CUDA",
)
port_in_use = Entry(
    "port-in-use",
    "Another process is listening on the job's TCP port.",
    fix="Stop that process, or choose another port",
)
master_unreachable = Entry(
    "master-unreachable",
    "A host could not connect to the rendezvous address, Ray's head or JAX's coordinator.",
    fix="Check the address, the master host's log and the firewall",
)
connect_failed = Entry(
    "connect-failed",
    "A process could not connect to a server, such as a llama.cpp RPC server or a web service.",
    fix="Check that the server runs, and listens on that address",
)
address_not_local = Entry(
    "address-not-local",
    "A process could not listen on an address, usually one that its host does not have.",
    fix="Give each host its own address, as in `VLLM_HOST_IP`",
)
nvls_broken = Entry(
    "nvls-broken",
    "The NVSwitch fabric or NVLink multicast (NVLS) between a host's GPUs could not be set up.",
    fix="`NCCL_NVLS_ENABLE=0`; then reboot the host",
)
disk_full = Entry("disk-full", "A file system or a quota was full.", fix="Free some space")
permission_denied = Entry(
    "permission-denied",
    "A process was denied access to a file, a device or a system call.",
    fix="Check the permissions, and the container's user",
)
ranks_missing = Entry(
    "ranks-missing",
    "Fewer ranks or hosts joined than the job expects, or two processes claimed the same rank.",
    fix="Start them all, with the same world size",
)
peer_died = Entry(
    "peer-died",
    "A peer's process exited, and the log shows only the resulting connection errors.",
    fix="Read that host's log",
)
too_few_slots = Entry(
    "too-few-slots", "mpirun was asked for more ranks than the hosts have slots.", fix="`-H host:N`"
)
launch_refused = Entry(
    "launch-refused",
    "Slurm or mpirun refused to start the job, and the log gives its reason.",
    fix="Correct the request, or the cluster's authentication",
)
srun_without_pmi = Entry(
    "srun-without-pmi",
    "srun started the ranks without a process management interface (PMI) that their MPI supports.",
    fix="`srun --mpi=pmix`, or mpirun",
)
ucx_no_transport = Entry(
    "ucx-no-transport",
    "None of the enabled UCX transports reaches the peer.",
    fix="Unset `UCX_TLS` and `UCX_NET_DEVICES`",
)
ray_placement = Entry(
    "ray-placement",
    "No Ray node has the requested IP address or GPUs.",
    fix="Use the same address in `VLLM_HOST_IP` and `ray start`",
)
time_limit = Entry("time-limit", "The job reached its time limit.", fix="Ask for more time")
node_failure = Entry("node-failure", "The scheduler lost a node.", fix="Resubmit without it")
job_stopped = Entry(
    "job-stopped",
    "The job was preempted, cancelled or sent a signal from outside.",
    fix="Find out who stopped it",
)
unrecognised_error = Entry(
    "unrecognised-error",
    "A log shows a failure whose cause netbench does not recognise. Its first error is quoted, "
    "with the component that failed if that is known, and `doctor` exits with status 3.",
    fix="Read the log from that line",
)
dumps_inconclusive = Entry(
    "dumps-inconclusive",
    "Stacks or Flight Recorder dumps were read, but do not show a cause, as when a rank's dump is "
    "missing. `doctor` exits with status 3.",
    fix="Pass the dumps of all the ranks",
)
collectives_match = Entry(
    "collectives-match",
    "The Flight Recorder dumps of all the ranks show the same collectives (a note).",
    fix="Pass the job's log too",
)
survived_error = Entry(
    "survived-error",
    "A log has an error or a retry, but the job continued after it (a note).",
    fix="None",
)

ENTRIES = (
    rank_divergence,
    collective_timeout,
    collective_mismatch,
    bad_mpi_buffer,
    fork_after_mpi,
    program_error,
    rank_crashed,
    out_of_memory,
    gpu_out_of_memory,
    gpu_fault,
    gpu_direct_broken,
    p2p_check_failed,
    duplicate_gpu,
    too_few_gpus,
    driver_too_old,
    port_in_use,
    master_unreachable,
    connect_failed,
    address_not_local,
    nvls_broken,
    disk_full,
    permission_denied,
    ranks_missing,
    peer_died,
    too_few_slots,
    launch_refused,
    srun_without_pmi,
    ucx_no_transport,
    ray_placement,
    time_limit,
    node_failure,
    job_stopped,
    unrecognised_error,
    dumps_inconclusive,
    collectives_match,
    survived_error,
)
