"""RDMA hardware that is there, and does not work or is not set up to."""

from collections.abc import Iterator

from ...model.evidence import Fault, Reach
from ...model.index import index_of
from ...model.inventory import Host, Interface
from ...model.run import Finding, Link, Run
from .places import cut_off_host, ends
from .wording import between, direction, first_interface, of_ceiling, on, severity_of, word

LOSS_COUNTERS = {
    "sender": ("packet_seq_err", "local_ack_timeout_err", "rcvd_seq_err", "completer_retry_err"),
    "receiver": ("out_of_sequence", "out_of_seq_request"),
}
# Each lost packet has all those after it sent again, so far fewer matter than in TCP.
FEW_LOSSES, MANY_LOSSES = 10, 1000
BETWEEN_THE_HOSTS = ("rdma", "stalled", "corrupt", "timeout")
# By how the agent's message starts or ends.
REMEDIES = {
    "cannot load libibverbs": "sudo apt install libibverbs1 ibverbs-providers",
    "there is no /dev/infiniband": "sudo modprobe ib_uverbs (a container needs --device "
    "/dev/infiniband)",
    "libibverbs does not list": "sudo apt install ibverbs-providers && ibv_devices",
    "has no RoCE v2 GID": "ibv_devinfo -v | grep GID (a container needs the host's network)",
}


def rdma_unusable(run: Run) -> Iterator[Finding]:
    for reach in run.reachability:
        fault = reach.rdma_fault
        if fault and fault.kind in BETWEEN_THE_HOSTS:
            yield _does_not_get_through(run, reach, fault)
        elif fault and fault.kind != "memlock-low":
            host = run.host(str(fault.host) if fault.host in reach.interfaces else reach.sender)
            yield _does_not_open(host, host.interface(reach.interface_of(host.name)), fault)
    for series in run.series:
        if series.fault and series.fault.kind == "rdma-unusable" and len(series.hosts) == 1:
            host = run.host(series.hosts[0])
            yield _does_not_open(
                host, host.interface(series.interfaces[host.name][0]), series.fault
            )


def _does_not_get_through(run: Run, reach: Reach, fault: Fault) -> Finding:
    host = cut_off_host(run, reach, lambda other: not other.rdma)
    who = f"{host}'s {reach.interface_of(host)} and its partners" if host else between(run, reach)
    return Finding(
        code="rdma-unusable",
        severity="error",
        certainty="proved",
        host=host,
        interface=reach.interface_of(host) if host else first_interface(run, reach),
        evidence=f"{who} have RDMA devices, and RDMA does not get through "
        f"({_cause(fault)}). NCCL and UCX choose these devices, and then hang or fail.",
        fix="Check the cabling, and that the subnet manager runs: ibstat"
        if reach.rdma_only
        else "Check that the switch and any firewall pass UDP port 4791, that the MTUs agree, "
        "and that NETBENCH_GID_INDEX is not set. Until then: export NCCL_IB_DISABLE=1",
    )


def _cause(fault: Fault) -> str:
    return fault.message.partition("\n")[0].partition(", ")[2]


def _does_not_open(host: Host, port: Interface, fault: Fault) -> Finding:
    assert port.rdma
    remedies = [remedy for sign, remedy in REMEDIES.items() if sign in fault.message]
    fallback = f"ls -l /dev/infiniband && ibv_devinfo -d {word(port.rdma.device)}"
    return Finding(
        code="rdma-unusable",
        severity="warning",
        certainty="proved",
        host=host.name,
        interface=port.name,
        evidence=f"{host.name}'s {port.name} has the RDMA device {port.rdma.device}, which cannot "
        f"be used: {_cause(fault)}. NCCL then falls back to TCP without saying so.",
        fix=on(host, next(iter(remedies), fallback)),
    )


def gid_pinned(run: Run) -> Iterator[Finding]:
    for host in run.hosts:
        pinned = host.variables.get("NCCL_IB_GID_INDEX", "")
        for reach in index_of(run).reaches_from[host.name] if pinned.isdecimal() else []:
            port, address = (
                host.interface(reach.interface_of(host.name)),
                reach.addresses[host.name],
            )
            right = port.rdma.gid_for(address) if port.rdma and port.rdma.gids else None
            if port.rdma and right is not None and right != int(pinned):
                entry = next((gid for gid in port.rdma.gids if gid.index == int(pinned)), None)
                holds = f"RoCE v{entry.version} for {entry.address}" if entry else "not this port's"
                yield Finding(
                    code="gid-pinned",
                    severity="warning",
                    certainty="proved",
                    host=host.name,
                    interface=port.name,
                    evidence=f"{host.name} sets NCCL_IB_GID_INDEX={pinned}, and that entry of "
                    f"{port.rdma.device} is {holds}. RoCE v2 for {address} is entry {right}. "
                    "NCCL may time out with the wrong one, and the entries move with the "
                    "addresses.",
                    fix=f"On {host.name}, remove NCCL_IB_GID_INDEX from the environment, "
                    "~/.nccl.conf and /etc/nccl.conf. NCCL 2.21 and later find the entry "
                    "themselves.",
                )


def broke_later(run: Run, link: Link) -> Finding | None:
    if not link.fault or link.fault.kind != "rdma":
        return None
    return Finding(
        code="rdma-unusable",
        severity="error",
        certainty="proved",
        interface=first_interface(run, link),
        evidence=f"RDMA between {between(run, link)} worked at first, and broke under load.",
        fix="Look for drops at the switch, and for the card's own complaints. "
        + on(link.sender, "sudo dmesg -T | tail"),
    )


def lost_packets(link: Link) -> dict[str, int] | None:
    """The counters of RDMA loss that rose. None if there are no such counters to go by."""
    rises = {
        name: own[name]
        for role, names in LOSS_COUNTERS.items()
        for own in [link.counters.get(getattr(link, role), {})]
        for name in names
        if name in own and link.transport == "rdma"
    }
    return {name: rise for name, rise in rises.items() if rise} if rises else None


def packet_loss(run: Run, link: Link) -> Finding | None:
    rises = lost_packets(link) or {}
    enough = FEW_LOSSES if link.verdict == "fail" else MANY_LOSSES
    # Among other links, losses may be the switch's congestion.
    is_crowded = link.verdict != "fail" and any(trial.alongside for trial in link.trials)
    if is_crowded or not link.bits_per_s or max(rises.values(), default=0) < enough:
        return None
    receiver, port = ends(run, link)[1]
    counts = ", ".join(f"{name} by {rise:,}" for name, rise in rises.items())
    return Finding(
        code="packet-loss",
        severity=severity_of(link),
        certainty="proved",
        host=receiver.name,
        interface=port.name,
        evidence=f"RDMA lost packets {direction(link)}: the test raised {counts}, and the link "
        f"carried {of_ceiling(link, link.bits_per_s)}.",
        fix="RoCE needs a path that drops nothing. Turn on flow control or ECN in the switch, and "
        f"see whether the card has it. {on(receiver, f'ethtool -a {word(port)}')}",
    )
