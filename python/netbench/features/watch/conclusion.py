"""The conclusion of a watch that has no findings."""

from typing import NamedTuple

from ... import units
from ...model.index import IndexedRun
from . import rank_states, stack_hangs, straggler_rules
from .load import highest_load
from .stragglers import is_loader_bound
from .timeline import Timeline

# If a link is busy for at least this share of the time, a faster network is worth mentioning.
MIN_NOTABLE_BUSY_SHARE = 0.15


class Conclusion(NamedTuple):
    #: Whether the samples show that the job is running and that no link limits it.
    is_conclusive: bool
    headline: str
    explanation: str = ""


def conclude(run: IndexedRun) -> Conclusion:
    """Returns how busy the job keeps the network, or why the samples cannot tell."""
    if not run.watch:
        return Conclusion(False, "Nothing was watched.")
    timeline, load = run.derived(Timeline), run.derived(highest_load)
    if not timeline.flows:
        return Conclusion(
            False,
            "The job's ranks have no connections to one another.",
            "It is still starting, or is waiting for a host that has not joined. To find out why, "
            "run netbench doctor.",
        )
    if rank_states.is_silent(timeline) or not load:
        return Conclusion(False, "The job sent nothing.", _explain_no_traffic(run))
    step = timeline.step_seconds
    if step and timeline.idle_seconds > max(1, rank_states.MIN_HANG_STEPS * step):
        idle = units.duration(timeline.idle_seconds)
        headline = f"The job stopped sending {idle} before the watch ended."
        return Conclusion(False, headline, "That is too short to judge. Watch it again.")
    if not load.ceiling and load.flow.by != "tcp":
        headline = f"The speed of {load.flow.interface} is unknown."
        return Conclusion(False, headline, "To judge it, give its speed with --expect.")
    if question := straggler_rules.open_question(run):
        return Conclusion(False, question, "The samples neither prove that nor rule it out.")
    busy = f"{load.busy_share:.0%}" if load.busy_share >= 0.01 else "under 1%"
    if is_loader_bound(run):
        explanation = (
            "Every rank's data loader is busy all the time, so loading limits this job, and not "
            "the network. More workers (num_workers) may help."
        )
    elif timeline.active_share > 0.5 and not timeline.has_only_counters:
        explanation = (
            "No link is saturated, but the job is communicating most of the time, so network "
            "latency may be the bottleneck."
        )
    elif load.busy_share >= MIN_NOTABLE_BUSY_SHARE:
        explanation = (
            f"The network is idle most of the time. A faster one could save at most {busy}."
        )
    else:
        explanation = "The network is not this job's bottleneck."
    return Conclusion(True, f"The job's busiest link is busy {busy} of the time.", explanation)


def _explain_no_traffic(run: IndexedRun) -> str:
    timeline = run.derived(Timeline)
    activities = {rank_states.activity(timeline, rank) for rank in timeline.watch.processes}
    at_least = "" if timeline.connections or timeline.bursts else "at least "
    opening = f"No traffic for {at_least}{units.duration(timeline.idle_seconds)}"
    if stack_hangs.may_be_idle_server(run):
        return (
            f"{opening}, and the ranks are waiting for a request, as those of an idle server do. "
            "Watch again while it has work."
        )
    if activities <= {"asleep", "computing"} or stack_hangs.show_no_wait(run):
        return (
            f"{opening}, and no rank is waiting for another: this may be a long step or a pause. "
            "To see whole steps, watch for longer with --duration."
        )
    return (
        f"{opening}. There is no sign of a network fault or of a rank that is behind: this may be "
        "a long step, or a hang. Watch for longer with --duration."
    )
