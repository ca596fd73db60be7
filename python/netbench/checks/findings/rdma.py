"""Rules for RDMA devices that do not work, are misconfigured or lose packets."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from ...model.evidence import Direction, Fault, Reach
from ...model.index import IndexedRun
from ...model.inventory import Host, Interface
from ...model.run import Link
from ...plan import rdma_use
from ...protocol.faults import FaultDetail, FaultKind
from .. import containers
from .entry import Diagnosis, Stage, error, finding, warning
from .fixes import Fix, Scope, command, in_job, netbench, shell, sudo
from .mtu import cut_off_host
from .wording import (
    between,
    describe_increases,
    direction,
    first_interface,
    of_ceiling,
    severity_of,
)

# The counters to read on the sender, and those to read on the receiver.
LOSS_COUNTERS = (
    ("packet_seq_err", "local_ack_timeout_err", "rcvd_seq_err", "completer_retry_err"),
    ("out_of_sequence", "out_of_seq_request"),
)
# RDMA resends every packet after a lost one, so far fewer losses matter than in TCP.
MIN_LOSSES_ON_FAILING_LINK, MIN_LOSSES_ON_ANY_LINK = 10, 1000
# These mean that both devices opened, and the trouble is between the hosts.
NETWORK_FAULTS = (FaultKind.RDMA, FaultKind.STALLED, FaultKind.TIMEOUT)
# These are normal on a system where nobody has set up RDMA.
NOT_SET_UP = (FaultDetail.NO_LIBIBVERBS, FaultDetail.DEVICE_NOT_LISTED)
PRIORITY_OF_PAUSE_COUNTER = {f"{side}_prio{n}_pause": n for side in ("rx", "tx") for n in range(8)}


def _is_rdma_intended(run: IndexedRun, link: Direction) -> bool:
    return rdma_use.is_rdma_intended(run.ends(link), run.rdma_asked_for)


def _broke_later(run: IndexedRun, link: Link) -> Diagnosis | None:
    if not link.fault or link.fault.kind != FaultKind.RDMA:
        return None
    return error(
        interface=first_interface(run, link),
        evidence=f"RDMA between {between(run, link)} worked at first, but failed under load.",
        fix="Look for drops at the switch, and for NIC errors in the kernel log.",
        commands=[shell(link.sender, "dmesg -T | tail", root=True)],
    )


@finding(
    "rdma-unusable",
    fix="Install libibverbs; load `ib_uverbs`; open UDP port 4791",
    on_link=_broke_later,
    stage=Stage.RDMA,
)
def rdma_unusable(run: IndexedRun) -> Iterator[Diagnosis]:
    """An RDMA device cannot be opened (a warning), or opens but passes no traffic (an error), even
    if TCP works. If RoCE does not seem to be [in use](hardware.md#roce-that-nobody-asked-for), a
    failure is a warning, and a missing library a note.
    """
    yield from _unused_roce_fails(run)
    for reach in run.reachability:
        fault = reach.rdma_fault
        if fault and fault.kind in NETWORK_FAULTS:
            yield _does_not_get_through(run, reach, fault)
        elif fault and fault.kind not in (FaultKind.MEMLOCK_LOW, FaultKind.CORRUPT):
            host = str(fault.host) if fault.host in reach.interfaces else reach.sender
            if fault.detail == FaultDetail.CANNOT_PIN and run.host(host).handover_memory:
                continue  # `memory-unpinnable` reports this.
            if _is_due_to_container(run.host(host)):
                continue
            diagnosis = _does_not_open(*run.port(host, reach.interface_of(host)), fault)
            is_harmless = fault.detail in NOT_SET_UP and not _is_rdma_intended(run, reach)
            yield replace(diagnosis, severity="note") if is_harmless else diagnosis
    for series in run.series:
        fault = series.fault
        if fault and fault.kind == FaultKind.RDMA_UNUSABLE and len(series.hosts) == 1:
            (host,) = series.hosts
            if not _is_due_to_container(run.host(host)):
                yield _does_not_open(*run.port(host, series.interfaces[host][0]), fault)


def _is_due_to_container(host: Host) -> bool:
    return containers.RDMA_DEVICES.is_lacking(host) or containers.VERBS.is_lacking(host)


def _unused_roce_fails(run: IndexedRun) -> Iterator[Diagnosis]:
    """Diagnoses links judged by TCP where only RoCE fails. If TCP fails too, that is reported."""
    for link in run.links:
        roce = link.rdma
        if roce and roce.verdict == "fail" and link.verdict != "fail":
            rate = of_ceiling(roce, roce.bits_per_s) if roce.bits_per_s else "nothing"
            yield warning(
                host=run.in_order(link)[0],
                interface=first_interface(run, link),
                evidence=f"RoCE carried {rate} {direction(link)}. Nothing suggests that jobs use "
                "RoCE here, so the link was judged by TCP.",
                fix="If a job will use RDMA here, test RDMA alone to find the cause.",
                commands=[netbench("verify", run.in_order(link), "--transport", "rdma")],
            )


def _does_not_get_through(run: IndexedRun, reach: Reach, fault: Fault) -> Diagnosis:
    host = cut_off_host(run, reach, lambda other: not other.rdma)
    ends = f"{reach.interface_of(host)} on {host} and its peers" if host else between(run, reach)
    suspects = [host] if host else run.in_order(reach)
    return Diagnosis(
        severity="error" if _is_rdma_intended(run, reach) else "warning",
        host=host,
        interface=reach.interface_of(host) if host else first_interface(run, reach),
        evidence=f"{ends} have RDMA devices, but RDMA does not get through ({fault.cause}). NCCL "
        "and UCX will choose these devices, and then hang or fail.",
        fix="Check the cabling, and that a subnet manager is running."
        if reach.rdma_only
        else "Check that the switch and any firewall allow UDP port 4791, that the MTUs match, "
        "and that NETBENCH_GID_INDEX is not set. Until then, start jobs with NCCL_IB_DISABLE=1.",
        commands=[command(name, "ibstat") for name in suspects] if reach.rdma_only else [],
    )


def _does_not_open(host: Host, interface: Interface, fault: Fault) -> Diagnosis:
    assert interface.rdma
    device = interface.rdma.device
    fix = _fix_for_device(host, device, fault.detail)
    return warning(
        evidence=f"The RDMA device {device} of {interface.name} on {host.name} cannot be used: "
        f"{fault.cause}. NCCL will silently fall back to TCP.",
        fix=fix.text,
        commands=fix.commands,
    ).at(host, interface)


def _fix_for_device(host: Host, device: str, detail: FaultDetail | None) -> Fix:
    fixes: dict[FaultDetail | None, Fix] = {
        FaultDetail.NO_LIBIBVERBS: Fix(
            "",
            [in_job(sudo(host, "apt", "install", "libibverbs1", "ibverbs-providers"), Scope.IMAGE)],
        ),
        FaultDetail.NO_DEVICE_FILES: Fix(
            "The host has no /dev/infiniband either. Load the kernel module, and then create the "
            f"container again with {' '.join(containers.RDMA_DEVICES.flags)}."
            if host.in_container
            else "Load the kernel module that creates the device files.",
            [sudo(host, "modprobe", "ib_uverbs")],
        ),
        FaultDetail.DEVICE_NOT_LISTED: Fix(
            "",
            [
                in_job(sudo(host, "apt", "install", "ibverbs-providers"), Scope.IMAGE),
                in_job(command(host, "ibv_devices")),
            ],
        ),
        FaultDetail.NO_GID: Fix(
            "Check the device's GID table."
            + " RoCE may need the host's network (--network host)." * host.has_own_network,
            [in_job(shell(host, "ibv_devinfo -v | grep GID"))],
        ),
        FaultDetail.CANNOT_PIN: Fix(
            "Stop whatever is using up the memory.", [command(host, "free", "-h")]
        ),
    }
    inspect = [
        in_job(command(host, "ls", "-l", "/dev/infiniband")),
        in_job(command(host, "ibv_devinfo", "-d", device)),
    ]
    return fixes.get(detail, Fix("", inspect))


@finding("gid-pinned", fix="Unset `NCCL_IB_GID_INDEX`", scope=Scope.SHELL, stage=Stage.RDMA, rank=1)
def gid_pinned(run: IndexedRun) -> Iterator[Diagnosis]:
    """`NCCL_IB_GID_INDEX` does not select the RoCE v2 GID for the link's address."""
    for host in run.hosts:
        pinned = host.variables.get("NCCL_IB_GID_INDEX", "")
        for reach in run.reaches_from[host.name] if pinned.isdecimal() else []:
            interface = host.interface(reach.interface_of(host.name))
            address, rdma = reach.addresses[host.name], interface.rdma
            correct = rdma.gid_for(address) if rdma and rdma.gids else None
            if rdma and correct is not None and correct != int(pinned):
                gid = next((gid for gid in rdma.gids if gid.index == int(pinned)), None)
                actual = f"RoCE v{gid.version} for {gid.address}" if gid else "not this interface's"
                yield warning(
                    evidence=f"{host.name} sets NCCL_IB_GID_INDEX={pinned}, but that GID of "
                    f"{rdma.device} is {actual}. The RoCE v2 GID for {address} has index "
                    f"{correct}. NCCL may time out with the wrong one, and the indexes change when "
                    "addresses do.",
                    fix=f"On {host.name}, remove NCCL_IB_GID_INDEX from the environment, "
                    "~/.nccl.conf and /etc/nccl.conf. NCCL 2.21 and later find the GID themselves.",
                ).at(host, interface)


def lost_packets(link: Link) -> dict[str, int] | None:
    """Returns the RDMA loss counters that increased, or None if the link has no such counters."""
    ends = zip(link.hosts, LOSS_COUNTERS, strict=True) if link.by_rdma else ()
    by_end = ((link.counters.get(host, {}), names) for host, names in ends)
    present = {name: values[name] for values, names in by_end for name in names if name in values}
    return {name: increase for name, increase in present.items() if increase} if present else None


def packet_loss(run: IndexedRun, link: Link) -> Diagnosis | None:
    """Diagnoses `packet-loss` on a link that was measured with RDMA."""
    losses = lost_packets(link) or {}
    threshold = MIN_LOSSES_ON_FAILING_LINK if link.verdict == "fail" else MIN_LOSSES_ON_ANY_LINK
    # If other links were tested at the same time, the losses may be congestion in the switch.
    may_be_congestion = link.verdict != "fail" and any(trial.alongside for trial in link.trials)
    if may_be_congestion or not link.bits_per_s or max(losses.values(), default=0) < threshold:
        return None
    receiver, interface = run.ends(link)[1]
    if is_roce := interface.kind != "infiniband":
        fix = Fix(
            "RoCE needs a lossless network. Set NCCL_IB_TC to the traffic class that the switch "
            "keeps lossless (often 106), or enable flow control or ECN on the switch and check "
            "that the NIC has it on too.",
            [command(receiver, "ethtool", "-a", interface.name)],
        )
    else:
        fix = Fix(
            "InfiniBand drops packets only when they are damaged or stuck. Find the switch or NIC "
            "port that reports errors.",
            [sudo(receiver, "ibqueryerrors")],
        )
    return Diagnosis(
        severity=severity_of(link),
        evidence=f"RDMA lost packets {direction(link)}: {describe_increases(losses)}. The link "
        f"carried {of_ceiling(link, link.bits_per_s)}."
        + (_describe_traffic_class(link) if is_roce else "")
        + describe_priority_pauses(link),
        fix=fix.text,
        commands=fix.commands,
    ).at(receiver, interface)


def _describe_traffic_class(link: Link) -> str:
    tos = link.traffic_class
    return "" if tos is None else f" The test used traffic class {tos} (DSCP {tos >> 2})."


def describe_priority_pauses(link: Link) -> str:
    """Returns a sentence on the PFC pause frames that either end sent or received, if any."""
    counts = Counter[int]()
    for increases in link.counters.values():
        for name, priority in PRIORITY_OF_PAUSE_COUNTER.items():
            counts[priority] += increases.get(name, 0)
    paused = ", ".join(f"{count:,} on priority {n}" for n, count in sorted(counts.items()) if count)
    return f" Pause frames: {paused}." if paused else ""
