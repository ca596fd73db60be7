"""Decides whether a link passes: whether it reached its ceiling and sustained that rate."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from ..model.codes import Reason
from ..model.evidence import Event, EventKind, Trial
from ..model.health import FLAP_COUNTERS
from ..model.run import Link, Verdict
from ..protocol.faults import FaultKind
from .cpu_load import STRAINED_CPU_SHARE, busy_share, is_cpu_bound, is_strained, stolen_share

# Above this share of the ceiling, either the traffic took another path or the ceiling is wrong.
MAX_CEILING_SHARE = 1.02
# Rates that differ by less than this share count as equal.
NOISE = 0.03
# If the CPUs reach less than this share of the expected rate, a longer trial will not pass either.
MIN_REACHABLE_SHARE = 0.5
# A link is full when all traffic together reaches this share of the ceiling.
FULL = 0.9
# One stream that gets less than this share of the multi-stream rate may have a per-flow limit.
FLOW_SHARE = 0.55
# Two single-stream trials hit the same limit if the slower reaches this share of the faster.
MIN_SIMILARITY = 0.8
# A stream is crippled below this share of the ceiling, since even 32 such streams cannot fill the
# link. It must also time out, or be below this rate, to which nobody limits a flow on purpose.
CRIPPLED_BITS_PER_S, CRIPPLED_SHARE = 5e6, 0.02
# A trial has faded if its traffic fell below this share of its rate during the data check. With
# packet loss, a smaller fall counts: a policer's allowance may have run out only near the end.
FADED_SHARE, FADED_SHARE_WITH_LOSS = 0.9, 0.97
# In a soak test, a rate below this share of the earlier rate is slow.
SLOW_SHARE = 0.75
# Fractions of TCP segments lost: the level that is never normal, and the level at which
# retransmission alone keeps a CPU busy.
ABNORMAL_LOSS, HEAVY_LOSS = 0.005, 0.01
# Other traffic matters from this share of the ceiling.
MIN_OTHER_TRAFFIC_SHARE = 0.05
# The pass mark is multiplied by this when both directions are loaded. Each then queues the other's
# acknowledgements behind its own data, which can starve one of them on a healthy link. So the mean
# of the two is judged, which a half-duplex link would bring down to 0.5.
BOTH_WAYS_ALLOWANCE = 0.7
# A paced stream has reached its target from this share of `--rate`.
RATE_MET = 0.9
# Socket buffers may be the limit if TCP waited for them for this share of the time.
MIN_BUFFER_WAIT_SHARE = 0.1
# Faults of the link itself. Any other, such as a lost agent, says nothing about it.
LINK_FAULTS = (FaultKind.CONNECT, FaultKind.STALLED, FaultKind.CORRUPT, FaultKind.RDMA)
# The seconds by which a stall may follow its cause: socket buffers drain first, and the two are
# timed by different hosts' clocks.
CAUSE_SLACK = 0.25


class Phase(NamedTuple):
    """One part of a link's test. `later` is a part that broke off before it recorded a trial."""

    name: Literal["one-way", "both-ways", "soak", "later"]
    trials: Sequence[Trial]
    #: The trial that the phase is judged by.
    best: Trial | None


def judge(link: Link, pass_mark: float) -> None:
    """Sets the link's rates and verdict from its trials."""
    best = None if link.fault else best_trial(link)
    together = None if link.fault else best_both_ways(link)
    link.bits_per_s = best.bits_per_s if best else None
    link.streams = best.streams if best else None
    link.both_ways_bits_per_s = together.bits_per_s if together else None
    verdict, reason = _verdict(link, pass_mark)
    if (
        reason in (Reason.SLOW, Reason.NO_TRAFFIC)
        and best
        and best.alongside
        and not link.blamed_on
    ):
        verdict, reason = "unknown", Reason.UNCONFIRMED
    if verdict == "pass" and (gap := _missing_evidence(link)):
        verdict, reason = "unknown", gap
    conclude(link, verdict, reason)


def _missing_evidence(link: Link) -> Reason | None:
    """Returns why a link that reaches its rate still cannot pass, if anything is missing."""
    if (best := best_trial(link)) and has_faded(link, best):
        return Reason.NOT_SUSTAINED
    if link.data_check == "unfinished":
        return Reason.DATA_UNCHECKED
    if link.data_check == "suspect":
        return Reason.DATA_SUSPECT
    return Reason.UNGUARDED if link.unread_hosts else None


def conclude(link: Link, verdict: Verdict, reason: Reason | None) -> None:
    link.verdict, link.reason_code = verdict, reason
    link.reason = str(link.fault) if reason == Reason.FAULT else reason and reason.text


def is_in_doubt(link: Link) -> bool:
    """Returns whether the link does not pass, but another trial could change that."""
    settled = (Reason.NO_CEILING, Reason.TWIN_IDLE, Reason.RATE_LIMITED, Reason.OFFERED_RATE)
    return link.reason_code not in (None, *settled) and not (
        is_broken(link) or is_too_fast_for_cpus(link)
    )


def is_too_fast_for_cpus(link: Link) -> bool:
    """Returns whether at least two trials show that the CPUs are far too slow for the link."""
    if link.reason_code != Reason.CPU_BOUND or not link.ceiling:
        return False
    is_confirmed = sum(map(is_strained, trials_alone(link))) >= 2
    return is_confirmed and (link.bits_per_s or 0) < MIN_REACHABLE_SHARE * link.ceiling.due


def is_broken(link: Link) -> bool:
    """Returns whether the link flapped or corrupted data, which no later trial can undo."""
    return link.is_damaged or bool(flapped_hosts(link))


def trials_alone(link: Link) -> list[Trial]:
    """Returns the one-way trials that ran with no other link loaded, or else all one-way trials.

    Those that faded count only until there is one that did not.
    """
    one_way = [trial for trial in link.trials if not trial.both_ways]
    one_way = [trial for trial in one_way if not has_faded(link, trial)] or one_way
    return [trial for trial in one_way if not trial.alongside] or one_way


def has_faded(link: Link, trial: Trial) -> bool:
    """Returns whether a fast trial's traffic slowed down right after it, and not for lack of CPU.

    The trial may then have measured only a rate limiter's burst allowance.
    """
    later = trial.during_check
    if not (later and link.ceiling) or trial.bits_per_s < MIN_REACHABLE_SHARE * link.ceiling.due:
        return False
    if later.loss >= max(ABNORMAL_LOSS, 2 * trial.tcp.loss):
        return later.bits_per_s < FADED_SHARE_WITH_LOSS * trial.bits_per_s
    has_spare_cpu = later.cpu_share is not None and later.cpu_share < STRAINED_CPU_SHARE
    return has_spare_cpu and later.bits_per_s < FADED_SHARE * trial.bits_per_s


def faded_trials(link: Link) -> list[Trial]:
    return [trial for trial in link.trials if has_faded(link, trial)]


def is_crippled(link: Link, trial: Trial) -> bool:
    """Returns whether the trial's streams hardly moved, although nothing asked them to be slow."""
    if not link.ceiling or link.offered_bits_per_s or link.buffer:
        return False
    rate = trial.bits_per_s / trial.streams
    is_stuck = rate < CRIPPLED_BITS_PER_S or has_timed_out(trial)
    return is_stuck and rate < CRIPPLED_SHARE * link.ceiling.due


def has_timed_out(trial: Trial) -> bool:
    """Returns whether the sender had as many retransmission timeouts as streams."""
    timeouts = (trial.sender.drops or {}).get("TcpExtTCPTimeouts", 0)
    return min(timeouts, trial.tcp.segments_retransmitted or 0) >= trial.streams


def best_trial(link: Link) -> Trial | None:
    """Returns the fastest plausible one-way trial, since noise can only slow a link down."""
    alone = trials_alone(link)
    if alone and _is_possible(link, alone[-1]):
        alone = [trial for trial in alone if _is_possible(link, trial)]
    return max(alone, key=lambda trial: trial.bits_per_s, default=None)


def idle_round_trip(link: Link) -> float | None:
    """Returns the shortest round trip that TCP saw in any trial, which no queue has lengthened."""
    trials = (link.tcp or link).trials
    return min(filter(None, (trial.tcp.min_rtt_seconds for trial in trials)), default=None)


def _trials_both_ways(link: Link) -> list[Trial]:
    return [trial for trial in link.trials if trial.both_ways and not trial.timeline]


def best_both_ways(link: Link) -> Trial | None:
    possible = [trial for trial in _trials_both_ways(link) if _is_possible(link, trial)]
    return max(possible, key=_mean_of_both_ways, default=None)


def deciding_phase(link: Link, pass_mark: float) -> Phase:
    """Returns the phase that kept the link from passing, or else the one-way phase.

    A rule that explains a result reads this phase, since the others may be perfectly healthy.
    """
    one_way, soak = Phase("one-way", trials_alone(link), best_trial(link)), link.soak
    if link.verdict == "pass":
        return one_way
    if soak and (link.fault or unexplained(soak, "stall") or _is_slowed(link, soak, pass_mark)):
        return Phase("soak", [soak], soak)
    both_ways = Phase("both-ways", _trials_both_ways(link), best_both_ways(link))
    if link.reason_code == Reason.SLOW_BOTH_WAYS:
        return both_ways
    if (
        not (one_way.best and link.ceiling)
        or one_way.best.bits_per_s < pass_mark * link.ceiling.due
    ):
        return one_way
    if is_slow_both_ways(link, pass_mark):
        return both_ways
    if link.fault:
        return Phase("later", [], None)
    return Phase("soak", [soak], soak) if soak and unexplained(soak, "slow") else one_way


def falls_short(link: Link, pass_mark: float) -> bool:
    """Returns False for a direction that kept its rate, and fails only with the other direction."""
    together = best_both_ways(link) if link.reason_code == Reason.SLOW_BOTH_WAYS else None
    return not together or together.bits_per_s < _needed_both_ways(link, pass_mark)


def starved_trial(link: Link, pass_mark: float) -> Trial | None:
    """Returns the two-way trial of a direction that passes only by the mean of both directions."""
    together = best_both_ways(link) if link.verdict == "pass" else None
    is_slow = together and together.bits_per_s < _needed_both_ways(link, pass_mark)
    return together if is_slow else None


def _mean_of_both_ways(trial: Trial) -> float:
    other = trial.bits_per_s if trial.reverse_bits_per_s is None else trial.reverse_bits_per_s
    return (trial.bits_per_s + other) / 2


def _is_possible(link: Link, trial: Trial) -> bool:
    """Returns whether the trial's rate is within the ceiling.

    It can exceed it when bytes delayed by a lost packet arrive during a later trial.
    """
    return not link.ceiling or trial.bits_per_s <= MAX_CEILING_SHARE * link.ceiling.bits_per_s


def streams_needed(link: Link) -> int:
    """Returns the fewest streams per rail that came within 5% of the link's best rate."""
    sufficient = [
        trial.streams
        for trial in trials_alone(link)
        if trial.bits_per_s >= 0.95 * (link.bits_per_s or 0)
    ]
    return max(1, min(sufficient, default=1) // link.rails)


def slow_single_stream_trials(link: Link) -> list[Trial]:
    """Returns the single-stream trials, if all were far below the best rate with CPU to spare."""
    singles = [trial for trial in trials_alone(link) if trial.streams == link.rails]

    def is_slow(trial: Trial) -> bool:
        has_cpu_data = trial.sender.thread_share is not None
        has_other_cause = is_cpu_bound(trial) or is_busy(link, trial)
        is_low = 0 < trial.bits_per_s < FLOW_SHARE * (link.bits_per_s or 0)
        return is_low and has_cpu_data and not (has_other_cause or is_crippled(link, trial))

    return singles if not link.by_rdma and all(map(is_slow, singles)) else []


def flow_limited_trials(link: Link) -> list[Trial]:
    """Returns the slow single-stream trials that agree and had low CPU load.

    Two such trials indicate a per-flow rate limit.
    """
    singles = slow_single_stream_trials(link)
    fastest = max((trial.bits_per_s for trial in singles), default=0)
    return [
        trial
        for trial in singles
        if trial.bits_per_s >= MIN_SIMILARITY * fastest
        if max(busy_share(trial.sender), busy_share(trial.receiver)) < FLOW_SHARE
    ]


def shows_path_limit(trials: Sequence[Trial]) -> bool:
    """Returns whether three trials with CPU to spare reached the same best rate.

    A network limit is that repeatable, and a CPU limit is not.
    """
    level = (1 - NOISE) * max(trial.bits_per_s for trial in trials)
    return sum(trial.bits_per_s >= level and not is_cpu_bound(trial) for trial in trials) >= 3


def is_slowed_by_hypervisor(link: Link, pass_mark: float) -> bool:
    """Returns whether steal time explains why each of the fastest trials missed the pass mark."""
    needed = pass_mark * link.ceiling.due if link.ceiling else 0
    fastest = [trial for trial in trials_alone(link) if is_near_best_rate(trial, link)]
    return bool(fastest) and all(
        stolen_share(trial) > NOISE
        and needed * (1 - stolen_share(trial)) <= trial.bits_per_s < needed
        for trial in fastest
    )


def other_traffic(trial: Trial) -> float:
    return max(trial.sender.other_bits_per_s or 0, trial.receiver.other_bits_per_s or 0)


def may_be_noise(link: Link) -> bool:
    """Returns whether a shortfall may be noise, such as from other guests of a hypervisor.

    A link that is really slow gives the same rate every time.
    """
    if (link.share_of_ceiling or 0) < 0.5 or not link.trials[1:]:
        return False
    is_stolen = link.reason_code == Reason.CPU_BOUND and not any(map(is_cpu_bound, link.trials))
    if link.reason_code != Reason.SLOW and not is_stolen:
        return False
    last, rates = link.trials[-1], [trial.bits_per_s for trial in link.trials[-2:]]
    stolen = max(last.sender.stolen_share or 0, last.receiver.stolen_share or 0)
    # Noise shows as steal time, or as a relative difference between the last two trials' rates.
    return last.tcp.loss < HEAVY_LOSS and max(stolen, 1 - min(rates) / (max(rates) or 1)) > NOISE


def is_near_best_rate(trial: Trial, link: Link) -> bool:
    """Returns whether the trial's rate is close to the link's best rate."""
    return trial.bits_per_s >= (1 - 3 * NOISE) * (link.bits_per_s or 0)


def is_busy(link: Link, trial: Trial) -> bool:
    """Returns whether the link was full, with a significant share taken by other traffic."""
    ceiling, other = link.ceiling.due if link.ceiling else 0, other_traffic(trial)
    return (
        0 < MIN_OTHER_TRAFFIC_SHARE * ceiling <= other
        and trial.bits_per_s + other >= FULL * ceiling
    )


def is_slow_both_ways(link: Link, pass_mark: float) -> bool:
    together = best_both_ways(link)
    needed = _needed_both_ways(link, pass_mark)
    return together is not None and _mean_of_both_ways(together) < needed


def _needed_both_ways(link: Link, pass_mark: float) -> float:
    """Returns the rate to reach while both directions are loaded, or 0 without a ceiling."""
    due = min(link.ceiling.due if link.ceiling else 0, link.offered_bits_per_s or math.inf)
    return BOTH_WAYS_ALLOWANCE * pass_mark * due


def _is_starved_both_ways(link: Link, pass_mark: float) -> bool:
    """Returns whether this direction collapsed, with idle CPUs, while the other kept its rate."""
    together = best_both_ways(link)
    return (
        together is not None
        and is_slow_both_ways(link, pass_mark)
        and not is_strained(together)
        and (together.reverse_bits_per_s or 0) >= _needed_both_ways(link, pass_mark)
    )


def flapped_hosts(link: Link) -> list[str]:
    """Returns the hosts whose interface lost its carrier while the link was being tested."""
    from_counters = [
        host for host, increases in link.counters.items() if any(map(increases.get, FLAP_COUNTERS))
    ]
    from_events = [
        event.host
        for trial in link.trials
        for event in trial.events
        if event.kind == "flap" and event.host
    ]
    return list(
        dict.fromkeys([*from_events, *from_counters, *(loss.host for loss in link.carrier_losses)])
    )


def unexplained(trial: Trial, kind: EventKind) -> list[Event]:
    """Returns the events of `kind` that no flap, pause, stall or CPU shortage explains."""
    causes = [event for event in trial.events if event.kind not in (kind, "slow")]

    def explains(cause: Event, event: Event) -> bool:
        # A brief host pause does not explain a long stall. TCP recovers slowly from any flap.
        long_enough = cause.kind == "flap" or cause.seconds >= event.seconds / 2
        return long_enough and cause.overlaps(event, CAUSE_SLACK)

    events = (
        event for event in trial.events if event.kind == kind and not _was_starved(trial, event)
    )
    return [event for event in events if not any(explains(cause, event) for cause in causes)]


def _was_starved(trial: Trial, event: Event) -> bool:
    """Whether a measuring thread was waiting for a CPU during a stall of a short trial.

    When the network stalls, every thread sleeps. So one that slept for much less than the stall's
    length in the whole trial was ready to run, and was not given a CPU.
    """
    awake = max(trial.sender.thread_share or 0, trial.receiver.thread_share or 0)
    slept = (1 - awake) * trial.seconds
    is_short_stall = event.kind == "stall" and not trial.timeline
    return is_short_stall and awake >= STRAINED_CPU_SHARE and slept < event.seconds / 2


def _verdict(link: Link, pass_mark: float) -> tuple[Verdict, Reason | None]:
    if link.is_damaged:
        return "fail", Reason.FAULT
    if flapped_hosts(link):
        return "fail", Reason.DOWN if link.is_down else Reason.FLAPPED
    if link.soak and unexplained(link.soak, "stall"):
        return "fail", Reason.STALLED
    if link.fault:
        return "fail" if link.fault.kind in LINK_FAULTS else "unknown", Reason.FAULT
    best, share = best_trial(link), link.share_of_ceiling
    if best is None:
        return "unknown", Reason.NOT_MEASURED
    if best.bits_per_s == 0:
        return "fail", Reason.NO_TRAFFIC
    if link.idle_twins:
        return "fail", Reason.TWIN_IDLE
    if link.shaper:
        return "fail", Reason.RATE_LIMITED
    soak = link.soak
    if soak and _is_slowed(link, soak, pass_mark):
        return _shortfall(link, soak, [soak], Reason.SLOWED)
    if share is None or link.ceiling is None:
        return "unknown", Reason.NO_CEILING
    if share > MAX_CEILING_SHARE and not _is_starved_both_ways(link, pass_mark):
        return "unknown", Reason.ABOVE_CEILING
    if best.bits_per_s / link.ceiling.due < pass_mark:
        if best.bits_per_s >= min(pass_mark, RATE_MET) * (link.offered_bits_per_s or math.inf):
            return "unknown", Reason.OFFERED_RATE
        verdict, reason = _shortfall(link, best, trials_alone(link), Reason.SLOW)
        if is_slowed_by_hypervisor(link, pass_mark) and best.tcp.loss < HEAVY_LOSS:
            verdict, reason = "unknown", Reason.CPU_BOUND
        # The CPUs can excuse the one-way rate, but not a collapse during which they were idle.
        if reason != Reason.CPU_BOUND or not _is_starved_both_ways(link, pass_mark):
            return verdict, reason
    together = best_both_ways(link)
    if together and is_slow_both_ways(link, pass_mark) and not is_cpu_bound(together):
        return _shortfall(link, together, _trials_both_ways(link), Reason.SLOW_BOTH_WAYS)
    if soak and not soak.alongside and unexplained(soak, "slow"):
        return "unknown", Reason.CPU_BOUND
    return "pass", None


def _is_slowed(link: Link, soak: Trial, pass_mark: float) -> bool:
    """Returns whether the soak test slowed down for a reason other than its CPUs or other links."""
    # Links that share a switch bottleneck take bandwidth from each other unpredictably.
    return (
        not soak.alongside
        and _has_slowed(link, soak)
        and not _is_soak_cpu_limited(link, soak, pass_mark)
    )


def _is_soak_cpu_limited(link: Link, soak: Trial, pass_mark: float) -> bool:
    """Returns whether the CPUs limit the soak test, whose rate then varies with scheduling."""
    is_short = link.ceiling is None or (link.bits_per_s or 0) < pass_mark * link.ceiling.due
    was_saturated = any(map(is_cpu_bound, trials_alone(link)))
    return is_cpu_bound(soak) or (is_strained(soak) and is_short and was_saturated)


def _has_slowed(link: Link, soak: Trial) -> bool:
    """Returns whether the rate fell for a period, or was low throughout the soak test."""
    lost_to_pauses = sum(event.seconds for event in soak.events if event.kind == "pause")
    running = max(0.0, 1 - lost_to_pauses / soak.seconds)
    expected = running * (link.both_ways_bits_per_s or 0)
    return bool(unexplained(soak, "slow")) or soak.bits_per_s < SLOW_SHARE * expected


def _shortfall(
    link: Link, best: Trial, trials: Sequence[Trial], reason: Reason
) -> tuple[Verdict, Reason]:
    """Returns the verdict on a link that is too slow.

    It fails only if neither CPUs, socket buffers nor other traffic limited its `best` trial.
    """
    if is_busy(link, best):
        return "unknown", Reason.LINK_BUSY
    # If more streams left the CPUs idle and gained nothing, the limit lies elsewhere.
    widest = max(trials, key=lambda trial: trial.streams)
    is_held_by_cpus = is_strained(best) and is_strained(widest) and any(map(is_cpu_bound, trials))
    # Heavy loss keeps a CPU busy with retransmissions, but then the loss is the cause.
    if is_held_by_cpus and not shows_path_limit(trials) and best.tcp.loss < HEAVY_LOSS:
        return "unknown", Reason.CPU_BOUND
    if link.buffer and _waited_for_buffers(best) and _waited_for_buffers(widest):
        return "unknown", Reason.BUFFER_SET
    return "fail", reason


def _waited_for_buffers(trial: Trial) -> bool:
    """Returns whether socket buffers may have limited the trial. True if the kernel has no data."""
    tcp = trial.tcp
    waited = (tcp.receive_window_limited_seconds or 0) + (tcp.send_buffer_limited_seconds or 0)
    return waited >= MIN_BUFFER_WAIT_SHARE * (tcp.busy_seconds or 0)


def congested_rate(link: Link, pass_mark: float) -> float | None:
    """Returns the rate of a passing link while others were loaded, if that missed the pass mark."""
    if link.verdict != "pass" or not link.ceiling or not link.trials[0].alongside:
        return None
    alongside = link.trials[0].alongside
    concurrent = [
        trial for trial in link.trials if trial.alongside == alongside and not trial.both_ways
    ]
    best = max(concurrent, key=lambda trial: trial.bits_per_s)
    was_slow = best.bits_per_s < pass_mark * link.ceiling.due
    return best.bits_per_s if was_slow and not is_cpu_bound(best) else None
