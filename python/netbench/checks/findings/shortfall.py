"""Rules that explain a measured rate: packet loss, other traffic or CPU load."""

from collections.abc import Iterator, Sequence

from ... import units
from ...model.codes import Reason
from ...model.evidence import Trial
from ...model.index import IndexedRun
from ...model.run import Ceiling, Link, Scenario, Series
from .. import cpu_load, curves, excess, labels, link_verdicts
from ..host_differences import Unexplained
from ..link_verdicts import Phase
from . import firewalls, rdma
from .entry import Diagnosis, Stage, error, finding, link_finding, warning
from .fixes import Fix, sudo
from .wording import (
    between,
    describe_increases,
    direction,
    first_interface,
    increased_counters,
    of_ceiling,
    severity_of,
)

# TCP loses a little on a saturated link by design. More than this can slow it.
MAX_NORMAL_LOSS = 0.001
MIN_RETRANSMISSIONS = 10
OVERRUN_COUNTERS = ("rx_missed_errors", "rx_discards_phy", "rx_out_of_buffer", "tx_pause_ctrl_phy")
PHASE_PHRASES = {"both-ways": " when both directions were loaded", "soak": " in the soak test"}


def without_cause(run: IndexedRun, link: Link) -> Unexplained:
    """Returns the link's result as an unexplained fault, with the trial that decided it."""
    return Unexplained(link, link_verdicts.deciding_phase(link, run.pass_mark).best)


def carried(link: Link, phase: Phase, trial: Trial | None = None) -> str:
    """Returns the rate of the phase or of one of its trials: "5 Gb/s (…) in the soak test"."""
    trial = trial or phase.best
    return of_ceiling(link, trial.bits_per_s if trial else 0) + PHASE_PHRASES.get(phase.name, "")


def _link_above_ceiling(run: IndexedRun, link: Link) -> Diagnosis | None:
    if link.reason_code != Reason.ABOVE_CEILING or not link.ceiling:
        return None
    # Both directions give the same finding. Their ceilings differ if their MSS does.
    fastest = max(
        (each for each in run.directions_of(link) if each.reason_code == Reason.ABOVE_CEILING),
        key=lambda each: each.bits_per_s or 0,
    )
    rate, ceiling = fastest.bits_per_s or 0, fastest.ceiling or link.ceiling
    return _too_fast(between(run, link), rate, ceiling, first_interface(run, link))


@finding(
    "above-ceiling",
    fix="Correct `--expect`",
    on_link=_link_above_ceiling,
    stage=Stage.SLOW_LINK,
    supersedes=("cloud-allowance",),
)
def above_ceiling(run: IndexedRun) -> Iterator[Diagnosis]:
    """A link measured over 102% of its ceiling, or a series or scenario exceeded it by more than a
    burst can explain. The ceiling is wrong, or the traffic took another path.
    """
    # If a link is above its ceiling too, its finding is enough.
    reported = [link for link in run.links if link.reason_code == Reason.ABOVE_CEILING]
    too_fast: list[tuple[str, float, Series | Scenario]] = [
        (f"{series.transport} {series.pattern}", curves.speed(point), series)
        for series in run.series
        if not series.copy and (point := excess.above_ceiling(series))
    ]
    too_fast += [
        (f"The {scenario.name} scenario", rate, scenario)
        for scenario in run.scenarios
        if (rate := excess.scenario_above_ceiling(scenario))
    ]
    for name, rate, test in too_fast:
        if test.ceiling and not any(link.is_within(test.interfaces) for link in reported):
            subject = f"{name} on {labels.place(test.hosts, test.interfaces)}"
            interface = next(iter(test.interfaces.get(test.hosts[0], ())), None)
            yield _too_fast(subject, rate, test.ceiling, interface)


def _too_fast(subject: str, rate: float, ceiling: Ceiling, interface: str | None) -> Diagnosis:
    return warning(
        interface=interface,
        evidence=f"{subject} carried {units.bit_rate(rate)}, more than the ceiling of "
        f"{units.bit_rate(ceiling.bits_per_s)}. Either the ceiling is wrong, or the traffic took "
        "another path.",
        fix="Raise --expect to the real link speed, in bits per second."
        if ceiling.limit == "stated"
        else "A virtual NIC may report any speed. Give the real link speed with --expect.",
    )


def _lossy_trial(link: Link, trials: Sequence[Trial]) -> Trial | None:
    """Returns the trial with the lowest TCP loss, if even that loss is high enough to report."""
    cleanest = min(trials, key=lambda trial: trial.tcp.loss, default=None)
    retransmissions = sum(trial.tcp.segments_retransmitted or 0 for trial in trials)
    if not cleanest or not cleanest.bits_per_s or retransmissions < MIN_RETRANSMISSIONS:
        return None
    threshold = MAX_NORMAL_LOSS if link.verdict == "fail" else link_verdicts.ABNORMAL_LOSS
    return cleanest if cleanest.tcp.loss >= threshold else None


def _unacknowledged(run: IndexedRun, link: Link, phase: Phase) -> Diagnosis | None:
    """Diagnoses streams that spend their time waiting for TCP's retransmission timeout.

    They send so little that the count of lost segments says nothing.
    """

    def timed_out(trial: Trial) -> bool:
        return link_verdicts.has_timed_out(trial) and link_verdicts.is_crippled(link, trial)

    if link.verdict != "fail" or len(phase.trials) < 2 or not all(map(timed_out, phase.trials)):
        return None
    if all(trial.tcp.segments_duplicated and not trial.tcp.loss for trial in phase.trials):
        lost = (
            f"The data had arrived each time, so the acknowledgements from {link.receiver} are "
            "lost or very late."
        )
    else:
        lost = f"Either its packets or the acknowledgements from {link.receiver} are lost."
    rate = carried(link, phase) if phase.best and phase.best.bits_per_s else "nothing"
    return error(
        interface=first_interface(run, link),
        evidence=f"TCP connects {direction(link)}, but then {link.sender} keeps timing out and "
        f"retransmitting, and the link carried {rate}. {lost}",
        fix="Look for a firewall, on a host or between them, that drops packets by their size, "
        "their TCP flags or the state of their connection.",
        commands=firewalls.show_rules_at_ends(run, link),
        unexplained=without_cause(run, link),
    )


@link_finding(
    "packet-loss",
    fix="Find where packets are dropped; enlarge the receive ring",
    stage=Stage.SLOW_LINK,
    supersedes=("link-busy",),
)
def packet_loss(run: IndexedRun, link: Link) -> Diagnosis | None:
    """Packets were lost, and not just reordered. For TCP, 0.1% on a failing link or 0.5% on any
    link; for RDMA, 10 or 1,000 sequence errors. Names the receiver. Also if TCP hardly moves
    because it keeps timing out.
    """
    if link.by_rdma:
        return rdma.packet_loss(run, link)
    phase = link_verdicts.deciding_phase(link, run.pass_mark)
    if not (trial := _lossy_trial(link, phase.trials)):
        return _unacknowledged(run, link, phase)
    receiver, interface = run.ends(link)[1]
    evidence = (
        f"{trial.tcp.loss:.1%} of the packets {direction(link)} were lost and retransmitted, and "
        f"the link carried {carried(link, phase)}."
    )
    fault = None
    if overruns := increased_counters(link, receiver.name, OVERRUN_COUNTERS):
        evidence += (
            f" The NIC on {receiver.name} could not keep up: {describe_increases(overruns)}."
        )
        enlarge_ring = sudo(receiver, "ethtool", "-G", interface.name, "rx", 4096)
        fix = Fix("Enlarge the NIC's receive ring buffer.", [enlarge_ring])
    else:
        fix = Fix(
            "Look for drops at the switch (a slower port or a rate limit on the path), and in a "
            "firewall.",
            firewalls.show_rules(receiver),
        )
        fault = without_cause(run, link)
    return Diagnosis(
        severity=severity_of(link),
        evidence=evidence,
        fix=fix.text,
        commands=fix.commands,
        unexplained=fault,
    ).at(receiver, interface)


@link_finding(
    "link-busy",
    fix="Stop the other traffic, and test again",
    stage=Stage.SLOW_LINK,
    supersedes=("window-limited",),
)
def link_busy(run: IndexedRun, link: Link) -> Diagnosis | None:
    """The interface's counters show other traffic that uses 5% of the link or more."""
    # If other traffic decided the verdict, report the busiest trial. Otherwise report it only if
    # even the quietest trial had enough other traffic, and lost some of its rate.
    decided_verdict = link.reason_code == Reason.LINK_BUSY
    phase = link_verdicts.deciding_phase(link, run.pass_mark)
    if not phase.trials:
        return None
    trial = (max if decided_verdict else min)(phase.trials, key=link_verdicts.other_traffic)
    if not decided_verdict and not (
        link.ceiling
        and link.reason_code != Reason.OFFERED_RATE
        and trial.bits_per_s < (1 - link_verdicts.MIN_OTHER_TRAFFIC_SHARE / 2) * link.ceiling.due
        and link_verdicts.other_traffic(trial)
        >= link_verdicts.MIN_OTHER_TRAFFIC_SHARE * link.ceiling.full_rate
    ):
        return None
    other_rate = link_verdicts.other_traffic(trial)
    is_sender = (trial.sender.other_bits_per_s or 0) >= 0.9 * other_rate
    host, interface = run.ends(link)[0 if is_sender else 1]
    # Counters that update only now and then are read between the trials, unless those are long.
    counters_lag = any(nic.counter_lag_seconds for nic in host.nics_under(interface))
    when = "while netbench was idle" if counters_lag and not trial.timeline else "during the test"
    return warning(
        evidence=f"{interface.name} on {host.name} {'sent' if is_sender else 'received'} "
        f"{units.bit_rate(other_rate)} of other traffic {when}, which left netbench "
        f"{carried(link, phase, trial)}.",
        fix="Find the source of that traffic, stop it, and test again.",
        commands=[sudo(host, "ss", "-tup", "state", "established")],
    ).at(host, interface)


@link_finding(
    "cpu-bound",
    fix="Run `verify` without `--mode`; use RDMA",
    stage=Stage.SLOW_LINK,
    supersedes=("slow-one-way",),
)
def cpu_bound(run: IndexedRun, link: Link) -> Diagnosis | None:
    """The CPU limited the test: a test thread, its core or a core that handles interrupts was 85%
    busy, and still 50% busy with more streams. Or steal time explains the low rate.
    """
    only_both_ways = link.verdict == "pass" and link_verdicts.is_slow_both_ways(link, run.pass_mark)
    phase = link_verdicts.deciding_phase(link, run.pass_mark)
    trial = link_verdicts.best_both_ways(link) if only_both_ways else phase.best
    if not trial or not (only_both_ways or link.reason_code == Reason.CPU_BOUND):
        return None
    if not only_both_ways and link_verdicts.is_slowed_by_hypervisor(link, run.pass_mark):
        return _stolen_cpu(link, trial)
    if not cpu_load.is_cpu_bound(trial):
        saturated = filter(cpu_load.is_cpu_bound, link.trials if only_both_ways else phase.trials)
        trial = max(saturated, key=lambda other: other.bits_per_s, default=trial)
    loads = {link.sender: trial.sender, link.receiver: trial.receiver}
    host, load = max(loads.items(), key=lambda end: cpu_load.busy_share(end[1]))
    remark = "Each direction alone is fine." if only_both_ways else "The link itself may be fine."
    both = ", with both directions loaded" if trial.both_ways else ""
    can_copy_less = not (link.discards or link.by_rdma or any(run.host(h).is_mac for h in loads))
    first = "Try verify with no --mode, which copies less, and stop" if can_copy_less else "Stop"
    return Diagnosis(
        severity="note" if only_both_ways else "warning",
        host=host,
        interface=link.interface_of(host),
        evidence=f"A CPU core on {host} was {cpu_load.busy_share(load):.0%} busy while "
        f"{link.transport.upper()} carried {of_ceiling(link, trial.bits_per_s)} "
        f"{direction(link)}{both}. {remark}",
        fix=f"{first} other work on {host}. From about 100 Gb/s, TCP is limited by the CPU on most "
        "hosts, and only hardware RDMA can show the link's full speed.",
    )


def _stolen_cpu(link: Link, trial: Trial) -> Diagnosis:
    shares = {link.sender: trial.sender.stolen_share, link.receiver: trial.receiver.stolen_share}
    host = max(shares, key=lambda name: shares[name] or 0)
    return warning(
        host=host,
        interface=link.interface_of(host),
        evidence=f"The hypervisor took {shares[host]:.0%} of a CPU from {host} (steal time) while "
        f"{link.transport.upper()} carried {of_ceiling(link, trial.bits_per_s)} "
        f"{direction(link)}. The link itself may be fine.",
        fix=f"Test again when the machine that runs {host} is less busy, or give it its own CPUs.",
    )
