"""The list of the findings of `watch`, and those about the link that a running job uses."""

from collections.abc import Iterator

from ... import units
from ...checks import labels
from ...checks.findings.entry import Diagnosis, Stage, finding, note
from ...checks.findings.fixes import Fix
from ...model.index import IndexedRun
from ...model.jobs import InterfaceSelection
from . import failure_rules, hang_rules, link_choice
from .hangs import is_stuck
from .idle_twins import job_leaves_twin_idle, loads_with_idle_twin
from .load import Load, highest_load, interface_loads
from .pricing import PRICING_ADVICE, pricing_commands
from .slower_links import best_links, find_slower_link
from .stall_rules import job_link_down, job_stalled
from .straggler_rules import straggler
from .throttling_rules import gpu_throttled
from .timeline import Timeline
from .wording import netbench_on_all, sole_host

# A job is network-bound if it keeps a link busy for this share of the time.
MIN_BOUND_BUSY_SHARE = 0.4
# A slower link is worth a restart only if it is busy for this share of the time.
MIN_RESTART_BUSY_SHARE = 0.01
# A busy link is saturated only if the queued bytes cross it at this share of its ceiling.
MIN_SATURATION = 0.6
# An interface is about as busy as the busiest if it reaches this fraction of that one's load.
MIN_SIMILAR_LOAD = 0.6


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
        host=sole_host(run, slower.hosts),
        interface=nic.name,
        evidence=f"{portion} {'job' if watch.processes else 'host'}'s traffic uses {used}"
        f"{over_tcp}, and keeps it busy for {load.busy_share:.0%} of the time. The hosts also "
        f"share {labels.way(host, slower.recommended)}."
        + "".join(f" {sentence}" for sentence in causes.sentences),
        fix=f"{restart} That link was not tested, so test it first.",
        commands=[*commands, netbench_on_all(run, "verify")]
        if causes.fix
        else [netbench_on_all(run, "verify"), *commands],
    )


def _how_to_restart(run: IndexedRun) -> Fix:
    """Returns how to move the job to the best link."""
    if run.launch:
        return Fix("Restart the job with the launch line below.")
    watch, links = run.derived(Timeline).watch, run.derived(best_links)
    doctor = netbench_on_all(run, "doctor")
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
    host = sole_host(run, list(similar_hosts))
    where = "+".join(load.interfaces) + (f" on {host}" if host else "")
    is_saturated = load.transfer_share >= MIN_SATURATION * load.busy_share
    period, saving = "the time", "that share"
    if step := timeline.step_seconds:
        period = f"each {units.duration(step)} step"
        saving = f"{units.duration(load.busy_share * step)} per step"
    pricing = pricing_commands(run, load) if is_saturated else []
    yield note(
        certainty="proved" if is_saturated and not timeline.has_only_counters else "suspected",
        host=host,
        interface=interface,
        evidence=f"{where} is {'saturated' if is_saturated else 'busy'} for "
        f"{load.busy_share:.0%} of {period}{'' if is_saturated else _rate_while_busy(load)}. A "
        f"faster link could save at most {saving}, and less if the job computes meanwhile.",
        fix="Send less: accumulate gradients over more batches, or use 16-bit gradients."
        + PRICING_ADVICE * bool(pricing)
        if is_saturated
        else "Once the job has ended, measure what the link can carry.",
        commands=pricing if is_saturated else [netbench_on_all(run, "verify")],
    )


def _rate_while_busy(load: Load) -> str:
    rate = load.bits_per_s / load.busy_share
    if not load.ceiling:
        return f", at {units.bit_rate(rate)}"
    return f", but at only {units.two_rates(rate, 'of', load.ceiling)}"


ENTRIES = (
    job_link_down,
    job_stalled,
    *failure_rules.ENTRIES,
    *hang_rules.ENTRIES,
    job_takes_slower_link,
    gpu_throttled,
    straggler,
    job_leaves_twin_idle,
    network_bound,
)
