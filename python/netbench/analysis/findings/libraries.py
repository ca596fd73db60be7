"""MPI, NCCL and PyTorch: how they are installed, and how they did."""

from collections.abc import Iterator

from ... import units
from ...model.catalogue import TRANSPORTS
from ...model.run import Finding, Run, Series, Severity
from .. import curves
from .wording import word

# A layer is far below the one beneath it under this share, on messages this large.
FAR_BELOW = 0.6
LARGE_MESSAGE = 1 << 20
LAYER_ADVICE = {
    "mpi": "Open more connections: export OMPI_MCA_btl_tcp_links=4",
    "nccl": "Give NCCL more sockets: export NCCL_SOCKET_NTHREADS=4 NCCL_NSOCKS_PERTHREAD=4",
    "torch": "Gloo has one connection and one thread for each interface; name it twice in "
    "GLOO_SOCKET_IFNAME, or use NCCL. Send fewer and larger tensors (DDP's bucket_cap_mb).",
}


def _versions(run: Run, library: str) -> str | None:
    """Who has which, if they differ."""
    hosts_by_version: dict[str, list[str]] = {}
    for host in run.hosts:
        if library in host.libraries:
            hosts_by_version.setdefault(host.libraries[library], []).append(host.name)
    listed = (f"{version} on {', '.join(hosts[:4])}" for version, hosts in hosts_by_version.items())
    return "; ".join(listed) if len(hosts_by_version) > 1 else None


def mpi_mismatch(run: Run) -> Iterator[Finding]:
    if versions := _versions(run, "mpi"):
        yield Finding(
            code="mpi-mismatch",
            severity="error",
            certainty="proved",
            evidence=f"mpi4py uses different MPIs: {versions}. They cannot be in one job.",
            fix="Install the same one on every host. An MPI from pip wins over the system's, so "
            "look for it: pip list | grep -i mpi",
        )
    for host in run.hosts if run.kind == "doctor" else []:
        if host.mpi and host.mpi.on_path not in (None, host.mpi.name):
            yield Finding(
                code="mpi-mismatch",
                severity="warning",
                certainty="proved",
                host=host.name,
                evidence=f"On {host.name}, mpirun belongs to {host.mpi.on_path}, and mpi4py uses "
                f"{host.mpi.name}. A job started that way fails, or runs as separate jobs of one "
                "rank.",
                fix=f"Launch with {word(host.mpi.launcher)}"
                if host.mpi.launcher
                else f"Install the mpirun of {host.mpi.name}.",
            )


def mpi_not_cuda_aware(run: Run) -> Iterator[Finding]:
    refused = {s.fault.host for s in run.series if s.fault and s.fault.kind == "mpi-not-cuda-aware"}
    for host in run.hosts:
        if host.mpi and (
            host.name in refused or (run.kind == "doctor" and host.mpi.cuda_aware is False)
        ):
            yield Finding(
                code="mpi-not-cuda-aware",
                severity="warning",
                certainty="proved",
                host=host.name,
                evidence=f"{host.name} has a GPU, and its {host.mpi.name} is not CUDA-aware. "
                "Handing it a GPU buffer would segfault.",
                fix="Copy tensors to the host first (tensor.cpu()), use NCCL, or install an MPI "
                "that was built with CUDA.",
            )


def version_mismatch(run: Run) -> Iterator[Finding]:
    cases: list[tuple[str, Severity, str, str]] = [
        (
            "nccl",
            "error",
            "NCCL refuses to join such ranks.",
            "pip install nvidia-nccl-cu13==VERSION",
        ),
        ("torch", "warning", "Their collectives may not match.", "pip install torch==VERSION"),
        ("gpu driver", "warning", "A job may run on one and not the other.", "sudo apt upgrade"),
    ]
    for library, severity, consequence, command in cases:
        if versions := _versions(run, library):
            yield Finding(
                code="version-mismatch",
                severity=severity,
                certainty="proved",
                evidence=f"The hosts have different versions of {library}: {versions}. "
                f"{consequence}",
                fix=f"Install the same version on every host: {command}",
            )


def nccl_on_sockets(run: Run) -> Iterator[Finding]:
    on_sockets = [series for series in run.series if "NET/Socket" in series.details.get("via", "")]
    for host in run.hosts:
        used = [
            host.interface(name) for s in on_sockets for name in s.interfaces.get(host.name, [])
        ]
        settings = [
            f"{k}={v}"
            for k, v in host.variables.items()
            if (k, v) in (("NCCL_IB_DISABLE", "1"), ("NCCL_NET", "Socket"))
        ]
        suspects = used or (host.interfaces if settings and run.kind == "doctor" else [])
        if port := next((port for port in suspects if port.rdma), None):
            device = port.rdma.device if port.rdma else ""
            what = (
                "NCCL's log shows that it sent over TCP sockets"
                if used
                else "NCCL will send over TCP sockets"
            )
            yield Finding(
                code="nccl-on-sockets",
                severity="warning",
                certainty="proved",
                host=host.name,
                interface=port.name,
                evidence=f"{host.name}'s {port.name} can do RDMA ({device}), and {what}"
                + (f", because {settings[0]} is set." if settings else "."),
                fix=f"On {host.name}, remove {settings[0]} from the environment, ~/.nccl.conf and "
                "/etc/nccl.conf."
                if settings
                else f"On {host.name}, see whether the device opens: ibv_devinfo -d "
                f"{word(device)}. It needs libibverbs1 and ibverbs-providers, and "
                "in a container --device /dev/infiniband.",
            )


def preload_set(run: Run) -> Iterator[Finding]:
    for host in run.hosts if run.kind == "doctor" else []:
        if preloaded := host.variables.get("LD_PRELOAD"):
            yield Finding(
                code="preload-set",
                severity="warning",
                certainty="suspected",
                host=host.name,
                evidence=f"{host.name} sets LD_PRELOAD to {preloaded}. That can displace the "
                "hooks by which MPI recognises GPU memory.",
                fix="If an MPI job crashes on GPU buffers, try it after: unset LD_PRELOAD",
            )


def slow_layer(run: Run) -> Iterator[Finding]:
    """On one link under one definition, a gap between two layers is in the settings."""
    on_links = [
        s
        for s in run.series
        if len(s.hosts) > 1 and s.points and s.pattern in ("stream", "allreduce")
    ]
    reported = set()
    for upper in on_links:
        transport = TRANSPORTS.get(upper.transport)
        same = (
            s for s in on_links if (s.pattern, s.interfaces) == (upper.pattern, upper.interfaces)
        )
        lower = next((s for s in same if transport and s.transport == transport.beneath), None)
        rates = _large_message_rates(upper, lower) if lower else None
        key = (upper.transport, str(upper.interfaces))
        if (
            transport
            and lower
            and rates
            and rates[0] < FAR_BELOW * rates[1]
            and key not in reported
        ):
            reported.add(key)
            write = units.bit_rate if upper.pattern == "stream" else units.byte_rate
            streams = f" on {lower.streams} streams" if lower.streams > 1 else ""
            link = upper.interfaces[upper.hosts[0]][0]
            yield Finding(
                code="slow-layer",
                severity="warning",
                certainty="suspected",
                interface=link,
                evidence=f"Over {link}, {upper.transport}'s {upper.pattern} reaches "
                f"{write(rates[0])}, where {lower.transport}{streams} reaches {write(rates[1])}. "
                "The settings are at fault, and not the cable.",
                fix=LAYER_ADVICE[str(transport.library)],
            )


def _large_message_rates(upper: Series, lower: Series) -> tuple[float, float] | None:
    """Each one's best, over the large sizes that both measured."""
    sizes = {p.bytes for p in upper.points} & {
        p.bytes for p in lower.points if p.bytes >= LARGE_MESSAGE
    }
    if not sizes:
        return None
    ours, theirs = (
        max(curves.rate_of(p) for p in one.points if p.bytes in sizes) for one in (upper, lower)
    )
    # A rate limiter's burst can put the lower layer above what the link sustains.
    return ours, min(theirs, lower.ceiling.bits_per_s) if lower.ceiling else theirs
