"""The findings of `watch`: what has stopped a running job, or is slowing it down."""

from collections.abc import Iterator, Sequence

from ... import units
from ...checks import labels
from ...checks.findings.entry import Diagnosis, Stage, error, finding, note, warning
from ...checks.findings.fixes import Fix, command, in_job, netbench, sudo
from ...checks.findings.interfaces import why_down
from ...checks.topology import HostNic
from ...grouping import grouped
from ...model.index import IndexedRun
from ...model.jobs import InterfaceSelection
from ...model.run import Command
from ...model.watch import Connection
from . import hangs, link_choice
from .hangs import Hang, find_hang, hosts_of, is_stuck
from .headlines import capitalised, with_pid
from .idle_twins import job_leaves_twin_idle, loads_with_idle_twin
from .load import Load, highest_load, interface_loads
from .slower_links import best_links, find_slower_link
from .stragglers import MIN_WAIT_SHARE, find_stragglers
from .timeline import Timeline, before_first_lost_host

# A job is network-bound if it keeps a link busy for this share of the time.
MIN_BOUND_BUSY_SHARE = 0.4
# A slower link is worth a restart only if it is busy for this share of the time.
MIN_RESTART_BUSY_SHARE = 0.01
# A busy link is saturated only if the queued bytes cross it at this share of its ceiling.
MIN_SATURATION = 0.6
# An interface is about as busy as the busiest if it reaches this fraction of that one's load.
MIN_SIMILAR_LOAD = 0.6
ACTIVITY_PHRASES = {
    "asleep": "is asleep",
    "computing": "is computing",
    "waiting": "is waiting for something else",
}


def _netbench_on_all(run: IndexedRun, subcommand: str, *flags: str) -> Command:
    return netbench(subcommand, (host.name for host in run.hosts), *flags)


def _sole_host(run: IndexedRun, hosts: Sequence[str]) -> str | None:
    """Returns the host to blame: the only one in `hosts`, if all the job's hosts were watched."""
    return hosts[0] if len(hosts) == 1 and not run.derived(Timeline).watch.is_partial else None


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
    verify = _netbench_on_all(run, "verify")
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
    elif sum(pauses) >= MIN_WAIT_SHARE * timeline.seconds:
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


@finding(
    "rank-divergence",
    "See where that rank is, with `py-spy` or `gdb`",
    variant="watch",
    stage=Stage.RUNNING_JOB,
    rank=2,
)
def job_hung(run: IndexedRun) -> Iterator[Diagnosis]:
    """A running job has no traffic although its connections are healthy, and some ranks wait for
    one that is stopped, has exited or is elsewhere in the program. A warning if they all wait.
    """
    hang = run.derived(find_hang)
    if not hang or hang.may_be_straggler:
        return
    is_proved = hang.symptom in ("stopped", "exited", "nccl-count")
    host = hang.hosts[0] if is_proved and len(hang.hosts) == 1 else _sole_host(run, hang.hosts)
    idle = units.duration(run.derived(Timeline).idle_seconds)
    fix, commands = _fix_for_hang(run, hang)
    yield Diagnosis(
        severity="warning" if hang.symptom == "all-waiting" else "error",
        certainty="proved" if is_proved else "suspected",
        host=host if host in run.positions else None,
        evidence=f"No traffic for {idle}, although the connections are healthy. "
        + capitalised(_explain_hang(run.derived(Timeline), hang)),
        fix=fix,
        commands=commands,
    )


def _explain_hang(timeline: Timeline, hang: Hang) -> str:
    who = with_pid(hang.ranks) if hang.ranks else f"a rank on {labels.host_list(hang.hosts)}"
    is_single = len(hang.ranks) <= 1
    if hang.symptom == "stopped":
        return f"{who} {'is' if is_single else 'are'} stopped, by a signal or a debugger."
    if hang.symptom == "exited":
        return f"{who} {'has' if is_single else 'have'} exited, and the others are still waiting."
    if hang.symptom == "nccl-count":
        lag = (timeline.watch.lags or [])[0]
        who = "some ranks have" if lag.rank is None else f"rank {lag.rank} has"
        where = f" Those behind are on {labels.host_list(hang.hosts)}." if hang.hosts else ""
        return (
            f"NCCL reports that {who} launched {units.count(lag.launched, 'collective')} of one "
            f"type, and other ranks {lag.most:,}.{where}"
        )
    if hang.symptom == "all-waiting":
        if timeline.watch.is_partial:
            return "The ranks on these hosts are waiting, perhaps for a host that was not watched."
        return "No single rank stands out: they may be in different collectives, or have no work."
    activity = hangs.activity(timeline, hang.ranks[0])
    state = ACTIVITY_PHRASES.get(activity, "is not reading its sockets")
    earlier = f"stopped sending {units.duration(hang.lead_seconds)} before the others, and "
    return (
        f"{who} {earlier if hang.lead_seconds >= hangs.MAX_COLLECTIVE_SKEW_SECONDS else ''}"
        f"{state if is_single else 'are elsewhere in the program'}. The others have waited for "
        f"{units.duration(hang.waited_seconds)}."
    )


def _fix_for_hang(run: IndexedRun, hang: Hang) -> Fix:
    if hang.symptom == "stopped":
        pids = grouped(((rank.host, rank.needs_sudo), rank.pid) for rank in hang.ranks)
        resume = (
            command(host, "kill", "-CONT", *pids[host, root], root=root) for host, root in pids
        )
        return Fix("", list(map(in_job, resume)))
    if hang.symptom == "exited":
        explain_log = command(None, "netbench", "doctor", "--log", "FILE")
        return Fix("Find out why it exited, with the job's log as FILE.", [explain_log])
    ranks = run.derived(Timeline).watch.processes
    rank = (hang.ranks or [rank for rank in ranks if rank.host in hang.hosts] or ranks)[0]
    # vLLM, SGLang and Ray give their Python processes titles such as VLLM::Worker_TP0.
    is_python = (
        rank.name.startswith(("python", "pt_"))
        or "::" in rank.name
        or rank.library in ("gloo", "torch", "mlx")
    )
    dump_stack = ("py-spy", "dump", "--pid") if is_python else ("gdb", "-batch", "-ex", "bt", "-p")
    return Fix(
        "Unless it is saving a checkpoint or similar, look for uneven batches, or code that only "
        "some ranks run. A stack trace shows where the rank is.",
        [in_job(sudo(rank.host, *dump_stack, rank.pid))],
    )


@finding(
    "straggler",
    "Check that host's GPU clocks, data loader and share of the work",
    stage=Stage.RUNNING_JOB,
    rank=4,
)
def straggler(run: IndexedRun) -> Iterator[Diagnosis]:
    """The other ranks spend a fifth of the time or more waiting for the same ranks."""
    timeline, hang = run.derived(Timeline), run.derived(find_hang)
    if hang and hang.may_be_straggler:
        yield warning(
            certainty="suspected",
            host=_sole_host(run, hang.hosts),
            evidence=f"The other ranks worked for {units.duration(hang.lead_seconds)}, and have "
            f"since waited {units.duration(hang.waited_seconds)} for {with_pid(hang.ranks)}. "
            "It is either slow or hung.",
            fix="Watch for several steps.",
            commands=[_netbench_on_all(run, "watch", "--duration", "2m")],
        )
    if is_stuck(run) or not (stragglers := run.derived(find_stragglers)):
        return
    ranks = [rank for rank in timeline.watch.processes if rank.key in stragglers.ranks]
    if waits := len(stragglers.waits):
        share = stragglers.waited_seconds / run.derived(before_first_lost_host).seconds
        evidence = (
            f"The other ranks waited for {with_pid(ranks)} {units.count(waits, 'time')}, for "
            f"{units.duration(stragglers.waited_seconds / waits)} on average. That is "
            f"{share:.0%} of the job's time."
        )
    else:
        how = "poll the network" if ranks[0].library == "mpi" else "block"
        evidence = (
            f"While there is no traffic, the other ranks {how}, as waiting ranks do, but "
            f"{with_pid(ranks)} hardly ever {'do' if ranks[1:] else 'does'}."
        )
    is_proved = stragglers.is_certain and not timeline.watch.is_partial
    yield warning(
        certainty="proved" if is_proved else "suspected",
        host=_sole_host(run, hosts_of(ranks)),
        evidence=evidence,
        fix="A faster network would not shorten that wait. Compare that host with the others: its "
        "GPU clocks and temperature, its data loader, other programs, and its share of the work.",
    )


@finding(
    "job-on-slower-link",
    "Restart it with a launch line",
    variant="watch",
    stage=Stage.RUNNING_JOB,
    rank=3,
)
def job_takes_slower_link(run: IndexedRun) -> Iterator[Diagnosis]:
    """A running job uses a slower link than the hosts share, or TCP while RDMA is idle. A warning
    if it hardly uses the link, or if neither a setting nor a missing device file explains the TCP.
    """
    slower, load = run.derived(find_slower_link), run.derived(highest_load)
    if not slower or not load or is_stuck(run):
        return
    watch, flow = run.derived(Timeline).watch, slower.flow
    host, nic = run.port(flow.host, flow.interface)
    rank = next((rank for rank in watch.processes if rank.key == flow.key), None)
    used = labels.way(host, InterfaceSelection((nic.name,), "rdma" if flow.by == "rdma" else "tcp"))
    over_tcp = " by TCP" if slower.recommended.by == "rdma" != flow.by else ""
    portion = "The" if slower.share > 0.95 else f"{slower.share:.0%} of the"
    causes = link_choice.explain(run, slower, rank) if rank else link_choice.Causes()
    is_misconfigured = causes.disables_rdma or not slower.lacks_rdma
    is_serious = is_misconfigured and load.busy_share >= MIN_RESTART_BUSY_SHARE
    restart, commands = causes.fix or _how_to_restart(run)
    # A host that was not watched may lack the better link.
    is_proved = rank is not None and not watch.is_partial
    yield Diagnosis(
        severity="error" if is_serious and is_proved else "warning",
        certainty="proved" if is_proved else "suspected",
        host=_sole_host(run, slower.hosts),
        interface=nic.name,
        evidence=f"{portion} {'job' if watch.processes else 'host'}'s traffic uses {used}"
        f"{over_tcp}, and keeps it busy for {load.busy_share:.0%} of the time. The hosts also "
        f"share {labels.way(host, slower.recommended)}."
        + "".join(f" {sentence}" for sentence in causes.sentences),
        fix=f"{restart} That link was not tested, so test it first.",
        commands=[*commands, _netbench_on_all(run, "verify")]
        if causes.fix
        else [_netbench_on_all(run, "verify"), *commands],
    )


def _how_to_restart(run: IndexedRun) -> Fix:
    """Returns how to move the job to the best link."""
    if run.launch:
        return Fix("Restart the job with the launch line below.")
    watch, links = run.derived(Timeline).watch, run.derived(best_links)
    doctor = _netbench_on_all(run, "doctor")
    if watch.is_partial or not links or any(rank.library for rank in watch.processes):
        return Fix("Restart the job with a launch line from netbench doctor.", [doctor])
    addresses = ", ".join(f"{end.address} for {end.host}" for end in links.sockets[0].ends)
    return Fix(
        "Restart the job, and wherever it is given a host, give it the address on the faster link: "
        f"{addresses}. With --for, doctor prints such lines for MLX, llama.cpp and others."
    )


@finding("network-bound", "A faster link, or less data per step", stage=Stage.RUNNING_JOB, rank=5)
def network_bound(run: IndexedRun) -> Iterator[Diagnosis]:
    """A running job keeps a link busy for 40% of the time or more."""
    load, slower = run.derived(highest_load), run.derived(find_slower_link)
    if not load or load.busy_share < MIN_BOUND_BUSY_SHARE or is_stuck(run):
        return
    if (slower and not slower.lacks_rdma) or run.derived(loads_with_idle_twin):
        return
    timeline, interface = run.derived(Timeline), load.flow.interface
    similar_hosts = dict.fromkeys(
        other.flow.host
        for other in run.derived(interface_loads)
        if other.busy_share >= MIN_SIMILAR_LOAD * load.busy_share
    )
    host = _sole_host(run, list(similar_hosts))
    where = "+".join(load.interfaces) + (f" on {host}" if host else "")
    is_saturated = load.transfer_share >= MIN_SATURATION * load.busy_share
    period, saving = "the time", "that share"
    if step := timeline.step_seconds:
        period = f"each {units.duration(step)} step"
        saving = f"{units.duration(load.busy_share * step)} per step"
    yield note(
        certainty="proved" if is_saturated and not timeline.has_only_counters else "suspected",
        host=host,
        interface=interface,
        evidence=f"{where} is {'saturated' if is_saturated else 'busy'} for "
        f"{load.busy_share:.0%} of {period}{'' if is_saturated else _rate_while_busy(load)}. A "
        f"faster link could save at most {saving}, and less if the job computes meanwhile.",
        fix="Send less: accumulate gradients over more batches, or use 16-bit gradients. "
        "netbench estimate predicts the time on another link."
        if is_saturated
        else "Once the job has ended, measure what the link can carry.",
        commands=[] if is_saturated else [_netbench_on_all(run, "verify")],
    )


def _rate_while_busy(load: Load) -> str:
    rate = load.bits_per_s / load.busy_share
    if not load.ceiling:
        return f", at {units.bit_rate(rate)}"
    return f", but at only {units.two_rates(rate, 'of', load.ceiling)}"


ENTRIES = (
    job_link_down,
    job_stalled,
    job_hung,
    job_takes_slower_link,
    straggler,
    job_leaves_twin_idle,
    network_bound,
)
