"""MPI, NCCL and PyTorch: how they are installed, and how they did."""

from collections.abc import Iterator
from functools import partial

from ...agent.faults import FaultKind
from ...grouping import grouped
from ...model.catalogue import ALLREDUCE, STREAM, Library, pattern_of, transport_of
from ...model.index import IndexedRun
from ...model.run import Series, Severity
from .. import curves, labels
from .entry import Diagnosis, error, finding, warning
from .wording import word

# A layer is far below the one beneath it under this share, on messages this large.
FAR_BELOW = 0.6
LARGE_MESSAGE = 1 << 20
FORCE_SOCKETS = (("NCCL_IB_DISABLE", "1"), ("NCCL_NET", "Socket"))
MUST_MATCH: dict[str, tuple[Severity, str, str]] = {
    "nccl": ("error", "NCCL refuses to join such ranks.", "pip install nvidia-nccl-cu13==VERSION"),
    "torch": ("warning", "Their collectives may not match.", "pip install torch==VERSION"),
    "gpu driver": ("warning", "A job may run on one and not the other.", "sudo apt upgrade"),
}
LAYER_ADVICE = {
    Library.MPI: "Open more connections: export OMPI_MCA_btl_tcp_links=4",
    Library.NCCL: "Give NCCL more sockets: export NCCL_SOCKET_NTHREADS=4 NCCL_NSOCKS_PERTHREAD=4",
    Library.TORCH: "Gloo has one connection and one thread for each interface; name it twice in "
    "GLOO_SOCKET_IFNAME, or use NCCL. Send fewer and larger tensors (DDP's bucket_cap_mb).",
}


def _versions(run: IndexedRun, library: str) -> str | None:
    """Who has which, if they differ."""
    having = (host for host in run.hosts if library in host.libraries)
    hosts_by_version = grouped((host.libraries[library], host.name) for host in having)
    listed = (f"{version} on {', '.join(hosts[:4])}" for version, hosts in hosts_by_version.items())
    return "; ".join(listed) if len(hosts_by_version) > 1 else None


@finding("mpi-mismatch", fix="Install one MPI; use its `mpirun`")
def mpi_mismatch(run: IndexedRun) -> Iterator[Diagnosis]:
    """The hosts use different MPIs (an error), or `mpirun` is not mpi4py's."""
    if versions := _versions(run, Library.MPI):
        yield error(
            evidence=f"mpi4py uses different MPIs: {versions}. They cannot be in one job.",
            fix="Install the same one on every host. An MPI from pip wins over the system's, so "
            "look for it: pip list | grep -i mpi",
        )
    for host in run.hosts if run.kind == "doctor" else []:
        if host.mpi and host.mpi.on_path not in (None, host.mpi.name):
            yield warning(
                evidence=f"On {host.name}, mpirun belongs to {host.mpi.on_path}, and mpi4py uses "
                f"{host.mpi.name}. A job started that way fails, or runs as separate jobs of one "
                "rank.",
                fix=f"Launch with {word(host.mpi.launcher)}"
                if host.mpi.launcher
                else f"Install the mpirun of {host.mpi.name}.",
            ).at(host)


@finding("mpi-not-cuda-aware", fix="Copy to the host, or use NCCL")
def mpi_not_cuda_aware(run: IndexedRun) -> Iterator[Diagnosis]:
    """A GPU buffer would crash this MPI, by `MPIX_Query_cuda_support`."""
    faults = filter(None, (series.fault for series in run.series))
    refused = {fault.host for fault in faults if fault.kind == FaultKind.MPI_NOT_CUDA_AWARE}
    for host in run.hosts:
        is_known = run.kind == "doctor" and host.mpi and host.mpi.cuda_aware is False
        if host.mpi and (is_known or host.name in refused):
            yield warning(
                evidence=f"{host.name} has a GPU, and its {host.mpi.name} is not CUDA-aware. "
                "Handing it a GPU buffer would segfault.",
                fix="Copy tensors to the host first (tensor.cpu()), use NCCL, or install an MPI "
                "that was built with CUDA.",
            ).at(host)


@finding("version-mismatch", fix="Install the same")
def version_mismatch(run: IndexedRun) -> Iterator[Diagnosis]:
    """NCCL (an error), torch or the GPU driver differs between hosts."""
    for library, (severity, consequence, command) in MUST_MATCH.items():
        if versions := _versions(run, library):
            yield Diagnosis(
                severity=severity,
                evidence=f"The hosts have different versions of {library}: {versions}. "
                f"{consequence}",
                fix=f"Install the same version on every host: {command}",
            )


@finding("nccl-on-sockets", fix="Unset `NCCL_IB_DISABLE`; install libibverbs")
def nccl_on_sockets(run: IndexedRun) -> Iterator[Diagnosis]:
    """RDMA is there, and NCCL's log or settings show that it is not used."""
    on_sockets = [series for series in run.series if "NET/Socket" in series.details.get("via", "")]
    for host in run.hosts:
        used = [host.interface(n) for s in on_sockets for n in s.interfaces.get(host.name, [])]
        settings = [f"{k}={v}" for k, v in host.variables.items() if (k, v) in FORCE_SOCKETS]
        suspects = used or (host.interfaces if settings and run.kind == "doctor" else [])
        if port := next((port for port in suspects if port.rdma), None):
            device = port.rdma.device if port.rdma else ""
            what = "NCCL's log shows that it sent" if used else "NCCL will send"
            yield warning(
                evidence=f"{host.name}'s {port.name} can do RDMA ({device}), and {what} over TCP"
                + (f" sockets, because {settings[0]} is set." if settings else " sockets."),
                fix=f"On {host.name}, remove {settings[0]} from the environment, ~/.nccl.conf and "
                "/etc/nccl.conf."
                if settings
                else f"On {host.name}, see whether the device opens: ibv_devinfo -d "
                f"{word(device)}. It needs libibverbs1 and ibverbs-providers, and "
                "in a container --device /dev/infiniband.",
            ).at(host, port)


@finding("preload-set", fix="`unset LD_PRELOAD`")
def preload_set(run: IndexedRun) -> Iterator[Diagnosis]:
    """`LD_PRELOAD` is set, which can displace MPI's CUDA hooks."""
    for host in run.hosts if run.kind == "doctor" else []:
        if preloaded := host.variables.get("LD_PRELOAD"):
            yield warning(
                certainty="suspected",
                evidence=f"{host.name} sets LD_PRELOAD to {preloaded}. That can displace the "
                "hooks by which MPI recognises GPU memory.",
                fix="If an MPI job crashes on GPU buffers, try it after: unset LD_PRELOAD",
            ).at(host)


@finding("slow-layer", fix="That library's settings")
def slow_layer(run: IndexedRun) -> Iterator[Diagnosis]:
    """On one link, a library reaches under 60% of the layer beneath it, from 1 MiB up."""
    # On one link under one definition, a gap between two layers is in the settings.
    filling = (s for s in run.series if pattern_of(s.pattern) in (STREAM, ALLREDUCE))
    on_links = [series for series in filling if len(series.hosts) > 1 and series.points]
    reported = set()
    for upper in on_links:
        transport, key = transport_of(upper.transport), (upper.transport, str(upper.interfaces))
        beneath = (s for s in on_links if transport_of(s.transport) == transport.beneath)
        place = upper.pattern, upper.interfaces
        lower = next((s for s in beneath if (s.pattern, s.interfaces) == place), None)
        if not lower or not transport.library or key in reported:
            continue
        rates = _large_message_rates(upper, lower)
        if rates and rates[0] < FAR_BELOW * rates[1]:
            reported.add(key)
            write = partial(labels.figure, upper.pattern)
            streams = f" on {lower.streams} streams" if lower.streams > 1 else ""
            link = upper.interfaces[upper.hosts[0]][0]
            yield warning(
                certainty="suspected",
                interface=link,
                evidence=f"Over {link}, {upper.transport}'s {upper.pattern} reaches "
                f"{write(rates[0])}, where {lower.transport}{streams} reaches {write(rates[1])}. "
                "The settings are at fault, and not the cable.",
                fix=LAYER_ADVICE[transport.library],
            )


def _large_message_rates(upper: Series, lower: Series) -> tuple[float, float] | None:
    """Each one's best, over the large sizes that both measured."""
    large = {point.bytes for point in lower.points if point.bytes >= LARGE_MESSAGE}
    sizes = large & {point.bytes for point in upper.points}
    if not sizes:
        return None
    ours, theirs = (
        max(curves.rate_of(p) for p in one.points if p.bytes in sizes) for one in (upper, lower)
    )
    # A rate limiter's burst can put the lower layer above what the link sustains.
    return ours, min(theirs, lower.ceiling.bits_per_s) if lower.ceiling else theirs
