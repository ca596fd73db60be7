"""The findings of `watch` about a network that has stopped the job."""

from collections.abc import Iterator, Sequence

from ... import units
from ...checks import labels
from ...checks.findings.entry import Diagnosis, Stage, error, finding, warning
from ...checks.findings.interfaces import why_down
from ...checks.topology import HostNic
from ...model.index import IndexedRun
from ...model.watch import Connection
from . import hangs
from .timeline import Timeline
from .wording import netbench_on_all

# Retransmissions are reported if the job waits for them for this share of the time.
MIN_RETRANSMISSION_SHARE = 0.2


@finding("link-down", "`ip link set … up`, or the cable", variant="watch", stage=Stage.RUNNING_JOB)
def job_link_down(run: IndexedRun) -> Iterator[Diagnosis]:
    """An interface that a running job's connections use is disabled, or its link is down."""
    down = [HostNic(host, interface) for host, interface in run.derived(hangs.down_interfaces)]
    # On a direct cable, disabling one end takes the link down at the other end too.
    causes = [nic for nic in down if not nic.interface.up] or down
    if causes:
        states, fixes = zip(*map(why_down, causes), strict=True)
        others = f", as on {labels.host_list([nic.host.name for nic in causes[1:]])}"
        diagnosis = error(
            evidence=f"{causes[0]} {states[0]}{others if causes[1:] else ''}, and the job's "
            "connections use it.",
            fix=" ".join(dict.fromkeys(fix.text for fix in fixes if fix.text)),
            commands=[step for fix in fixes for step in fix.commands],
        )
        yield diagnosis if causes[1:] else diagnosis.at(*causes[0])


@finding(
    "stall",
    "The firewall, the switch and the MTU: `verify` tests them",
    variant="watch",
    stage=Stage.RUNNING_JOB,
    rank=1,
)
def job_stalled(run: IndexedRun) -> Iterator[Diagnosis]:
    """A running job's data is not acknowledged, although the links are up. A warning if the job
    continues, but loses a fifth of its time to retransmissions.
    """
    if run.derived(hangs.down_interfaces):
        return
    timeline, stalled = run.derived(Timeline), run.derived(hangs.stalled_connections)
    fix = "Look for a firewall rule, a switch port or an MTU that has changed. Then test the links."
    verify = netbench_on_all(run, "verify")
    pauses = hangs.retransmission_pauses(timeline)
    if stalled:
        worst = max(stalled, key=lambda end: end.retries)
        host = hangs.common_host(stalled)
        # The state "calling" means that the TCP handshake has not finished.
        subject = "A connection attempt" if worst.state == "calling" else units.size(worst.queued)
        over = f" over {worst.interface}" if worst.interface else ""
        yield error(
            host=host if host in run.positions else None,
            interface=next((end.interface for end in stalled if end.host == host), None),
            evidence=f"{subject} from {worst.host} to {worst.peer}{over} was not acknowledged "
            f"after {worst.retries} retries. {_locate_stall(timeline, stalled, host)}"
            "The network has stopped the job; the program is not at fault.",
            fix=fix,
            commands=[verify],
        )
    elif flows := run.derived(hangs.timed_out_rdma_flows):
        hosts = labels.host_list(list(dict.fromkeys(flow.host for flow in flows)))
        yield error(
            certainty="suspected",
            evidence=f"No traffic for {units.duration(timeline.idle_seconds)}, and RDMA on "
            f"{hosts} timed out {units.count(sum(flow.timeouts for flow in flows), 'time')} "
            "waiting for an acknowledgement.",
            fix=fix,
            commands=[verify],
        )
    elif sum(pauses) >= MIN_RETRANSMISSION_SHARE * timeline.seconds:
        yield warning(
            certainty="suspected",
            evidence=f"The job's traffic stopped {units.count(len(pauses), 'time')} until a lost "
            f"packet was retransmitted, for {units.duration(sum(pauses))} of "
            f"{units.duration(timeline.seconds)} in total.",
            fix="Once the job has ended, find where packets are lost.",
            commands=[verify],
        )


def _locate_stall(timeline: Timeline, stalled: Sequence[Connection], host: str | None) -> str:
    """Returns a sentence that narrows the stall down to one host or one direction, if possible."""
    if host:
        return f"All {len(stalled)} stalled connections are to or from {host}. "
    pairs = {(end.host, end.peer) for end in stalled} | {(end.peer, end.host) for end in stalled}
    receiving = {(end.host, end.peer) for end in timeline.connections if end.segments_in}
    if len(pairs) == 2 and len(pairs & receiving) == 1:
        ((receiver, sender),) = pairs & receiving
        if any(end.host == sender for end in timeline.connections):
            return f"Packets from {sender} reach {receiver}, but not in the other direction. "
    return ""
