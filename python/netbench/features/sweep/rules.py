"""Findings about libraries that reach far less than their link's throughput."""

from collections.abc import Iterator
from functools import partial

from ... import units
from ...checks import curves, labels
from ...checks.findings.entry import Diagnosis, Stage, finding, warning
from ...checks.findings.fixes import Fix, command, shell, sudo
from ...model.catalogue import ALLREDUCE, RDMA, STREAM, TCP, Library, pattern_of, transport_of
from ...model.index import IndexedRun
from ...model.inventory import Host
from ...model.run import Series
from ...plan import gpus

# A library is slow if it gets less than this share of the layer below it, on large messages.
MIN_SHARE_OF_LOWER_LAYER = 0.6
MIN_LARGE_MESSAGE_BYTES = 1 << 20
# Two healthy DGX Sparks reach at least 77% of their rails' total rate, but only 57% if they use
# just one of the two interfaces that share a physical port.
MIN_SHARE_OF_RAILS = 0.7
# NCCL uses GPUDirect over NVLink-C2C from this version on.
C2C_NCCL = (2, 27)
ACS = "ACS on a PCIe switch slows GPUDirect: look for SrcValid+ among the ACS settings."


def _advice(series: Series) -> Fix:
    """Returns tuning advice for the transport that the series actually used."""
    if "via" in series.details and series.by_rdma:
        more = "Try more queue pairs: set NCCL_IB_QPS_PER_CONNECTION=4."
        direct = [host for host, state in series.gpu_direct.items() if state == "on"]
        list_acs = [shell(host, "lspci -vvv | grep ACSCtl", root=True) for host in direct]
        return Fix(f"{more} {ACS}" if direct else more, list_acs)
    if "via" in series.details:
        return Fix(
            "Give NCCL more sockets: set NCCL_SOCKET_NTHREADS=4 and NCCL_NSOCKS_PERTHREAD=4."
        )
    if "tcp" in series.details.get("btl", ""):
        return Fix("Open more connections: set OMPI_MCA_btl_tcp_links=4.")
    if transport_of(series.transport).library == Library.MPI:
        return Fix(
            "Remove any UCX_TLS or FI_PROVIDER that you have set. To see what MPI chose, run a job "
            "with UCX_LOG_LEVEL=info and FI_LOG_LEVEL=info."
        )
    return Fix(
        "Gloo has one connection and one thread for each interface; name it twice in "
        "GLOO_SOCKET_IFNAME, or use NCCL. Send fewer and larger tensors (DDP's bucket_cap_mb)."
    )


@finding("slow-layer", fix="That library's settings", stage=Stage.JOB_RESULT, rank=3)
def slow_layer(run: IndexedRun) -> Iterator[Diagnosis]:
    """On one link and idle hosts, a library reaches under 60% of the layer beneath it, from
    1 MiB up.
    """
    # With the same link and the same pattern, a gap between two layers comes from configuration.
    saturating = (
        series for series in run.series if pattern_of(series.pattern) in (STREAM, ALLREDUCE)
    )
    on_links = [
        series for series in saturating if series.interfaces and series.hosts[1:] and series.points
    ]
    reported = set()
    for upper in on_links:
        transport, key = transport_of(upper.transport), (upper.transport, str(upper.interfaces))
        layer = RDMA if transport.beneath is TCP and upper.by_rdma else transport.beneath
        beneath = (series for series in on_links if transport_of(series.transport) == layer)
        place = upper.pattern, upper.interfaces, upper.ranks
        lower = next(
            (
                series
                for series in beneath
                if (series.pattern, series.interfaces, series.ranks) == place
            ),
            None,
        )
        if (
            not lower
            or not layer
            or key in reported
            or upper.busy
            or (is_short_of_rails(upper) and not lower.job)
        ):
            continue
        rates = _large_message_rates(upper, lower)
        if rates and rates[0] < MIN_SHARE_OF_LOWER_LAYER * rates[1]:
            reported.add(key)
            format_rate = partial(labels.figure, upper.pattern)
            streams = f" on {lower.streams} streams" if lower.streams > 1 else ""
            link = upper.interfaces[upper.hosts[0]][0]
            fewer = "Send fewer and larger tensors. If torch brings another NCCL, try ours: --nccl."
            fix, commands = Fix(fewer) if layer.library else _advice(upper)
            yield warning(
                certainty="suspected",
                interface=link,
                evidence=f"Over {link}, {upper.transport}'s {upper.pattern} reaches "
                f"{format_rate(rates[0])}, where {lower.transport}{streams} reaches "
                f"{format_rate(rates[1])}. The settings are at fault, and not the cable.",
                fix=fix,
                commands=commands,
            )


def _large_message_rates(upper: Series, lower: Series) -> tuple[float, float] | None:
    """Returns the best rate of each series, over the large sizes that both measured."""
    large = {point.bytes for point in lower.points if point.bytes >= MIN_LARGE_MESSAGE_BYTES}
    sizes = large & {point.bytes for point in upper.points}
    if not sizes:
        return None
    upper_rate, lower_rate = (
        max(curves.rate_of(point) for point in series.points if point.bytes in sizes)
        for series in (upper, lower)
    )
    # A rate limiter's burst can put the lower layer above what the link sustains.
    return upper_rate, min(lower_rate, lower.ceiling.bits_per_s) if lower.ceiling else lower_rate


def is_short_of_rails(series: Series) -> bool:
    """Returns whether a job-style series levels off well below the total of its rails."""
    is_judged = (
        series.job and pattern_of(series.pattern).fills_ring and "caveat" not in series.details
    )
    if not (is_judged and series.ceiling and series.points and curves.levels_off(series)):
        return False
    return curves.peak_rate(series) < MIN_SHARE_OF_RAILS * series.ceiling.due


@finding(
    "slow-job",
    fix="Fix the slow or idle rail; else that library's settings",
    stage=Stage.JOB_RESULT,
    rank=2,
)
def slow_job(run: IndexedRun) -> Iterator[Diagnosis]:
    """Run as a job runs it, a library reaches under 70% of the sum of its rails."""
    slow_by_transport = {
        series.transport: series for series in reversed(run.series) if is_short_of_rails(series)
    }
    for series in slow_by_transport.values():
        ports = {(host, name) for host, names in series.interfaces.items() for name in names}
        # A link that fails has a finding of its own.
        if any(link.verdict == "fail" and link.ports & ports for link in run.links):
            continue
        assert series.ceiling
        rate, ceiling = map(units.byte_rate, (curves.peak_rate(series), series.ceiling.bits_per_s))
        rails = len(series.interfaces[series.hosts[0]])
        what = f"its {rails} rails add up to" if rails > 1 else "its link can carry"
        evidence = f"As a job runs it, {series.transport}'s {series.pattern} reaches "
        evidence += f"{rate}, and {what} {ceiling}."
        fix, commands = _advice(series)
        if series.idle:
            host, names = next(iter(series.idle.items()))
            evidence += f" It left {', '.join(names)} idle on {host}."
            fix = "NCCL gives each GPU only its nearest NICs. See which those are."
            commands = [command(name, "nvidia-smi", "topo", "-m") for name in series.idle]
        elif series.ranks > len(series.hosts):
            fix = f"If it is as slow within one host, the GPU interconnect is the limit. {fix}"
        yield warning(certainty="suspected", evidence=evidence, fix=fix, commands=commands)


@finding(
    "gpu-direct-off",
    fix="`modprobe nvidia_peermem`, or the open driver; unset what forbids it",
    stage=Stage.JOB_RESULT,
    rank=1,
)
def gpu_direct_off(run: IndexedRun) -> Iterator[Diagnosis]:
    """A GPU and its NIC are on one PCIe switch, or joined by C2C, and NCCL still copies through
    the host's memory. A DGX Spark has no GPUDirect, and needs none.
    """
    reported = set()
    for series in run.series:
        for name, state in series.gpu_direct.items():
            host = run.host(name)
            if (
                state != "on"
                and name not in reported
                and (near := _adjacent_gpu_and_nic(host, series))
            ):
                reported.add(name)
                why, (fix, commands) = _why_off(host, is_unsupported=state == "unsupported")
                yield warning(
                    evidence=f"On {name}, GPU {near[0]} is next to {near[1]}, and NCCL's log shows "
                    f"that it copies through the host's memory, without GPUDirect.{why}",
                    fix=fix,
                    commands=commands,
                ).at(host, host.interface(near[1]))


def _adjacent_gpu_and_nic(host: Host, series: Series) -> tuple[int, str] | None:
    """Returns a GPU index and a NIC of the series that are close enough for GPUDirect RDMA."""
    for number in series.gpus.get(host.name, ()) if host.gpu_devices and not host.is_spark else ():
        gpu = host.gpu_devices[number]
        has_c2c = host.has_c2c(number) and not host.nccl_predates(*C2C_NCCL)
        for nic in map(host.interface, series.interfaces.get(host.name, ())):
            is_near = gpus.shared_switches(host, nic, gpu) or (
                has_c2c and gpus.shares_numa_node(host, nic, gpu)
            )
            if is_near and not (
                gpu.integrated or nic.has_software_rdma or "GeForce" in host.gpus[number]
            ):
                return number, nic.name
    return None


def _why_off(host: Host, is_unsupported: bool) -> tuple[str, Fix]:
    """Returns a sentence on why GPUDirect is off, which may be empty, and the fix."""
    level = host.variables.get("NCCL_NET_GDR_LEVEL", "")
    if level.upper() in ("0", "LOC", "1", "PIX") and not is_unsupported:
        return f" NCCL_NET_GDR_LEVEL is {level}.", Fix(f"Remove NCCL_NET_GDR_LEVEL on {host.name}.")
    if host.peer_memory:
        topology = command(host, "nvidia-smi", "topo", "-m")
        return "", Fix("See whether the GPU supports it, and what NCCL sees of it.", [topology])
    if host.variables.get("NCCL_DMABUF_ENABLE") == "0" and host.open_gpu_driver:
        return " NCCL_DMABUF_ENABLE is 0.", Fix(f"Remove NCCL_DMABUF_ENABLE on {host.name}.")
    lack = "dma-buf does not work" if host.open_gpu_driver else "only the open driver has dma-buf"
    load = sudo(host, "modprobe", "nvidia_peermem")
    return f" nvidia_peermem is not loaded, and {lack}.", Fix("", [load])
