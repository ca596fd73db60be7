"""The finding of `watch` about ranks that the others keep waiting for."""

from collections.abc import Iterator

from ... import units
from ...checks.findings.entry import Diagnosis, Stage, finding, warning
from ...model.index import IndexedRun
from ...model.run import Finding
from .hangs import find_hang, is_stuck
from .stragglers import find_stragglers
from .timeline import Timeline, before_first_lost_host
from .wording import hosts_of, netbench_on_all, rank_names, sole_host, with_pid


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
            host=sole_host(run, hang.hosts),
            evidence=f"The other ranks worked for {units.duration(hang.lead_seconds)}, and have "
            f"since waited {units.duration(hang.waited_seconds)} for {with_pid(hang.ranks)}. "
            "It is either slow or hung.",
            fix="Watch for several steps.",
            commands=[netbench_on_all(run, "watch", "--duration", "2m")],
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
        host=sole_host(run, hosts_of(ranks)),
        evidence=evidence,
        fix="A faster network would not shorten that wait. Compare that host with the others: its "
        "GPU clocks and temperature, its data loader, other programs, and its share of the work.",
    )


def headline(run: IndexedRun, finding: Finding) -> str | None:
    all_ranks = run.derived(Timeline).watch.processes
    if (hang := run.derived(find_hang)) and hang.ranks:
        waited = units.duration(hang.waited_seconds)
        return f"The other ranks have waited {waited} for {rank_names(hang.ranks)}."
    if not (stragglers := run.derived(find_stragglers)):
        return None
    late = rank_names([rank for rank in all_ranks if rank.key in stragglers.ranks])
    waiting = [rank.rank for rank in all_ranks if rank.key not in stragglers.ranks]
    is_single = len(waiting) == 1 and waiting[0] is not None
    subject, suffix = (f"Rank {waiting[0]}", "s") if is_single else ("The other ranks", "")
    verb = f"wait{suffix}" if finding.certainty == "proved" else f"seem{suffix} to wait"
    if not stragglers.waits:
        return f"{subject} {verb} for {late}."
    mean = units.duration(stragglers.waited_seconds / len(stragglers.waits))
    # A job may wait several times in a step, or only in some of its steps.
    timeline = run.derived(before_first_lost_host)
    waits_per_step = len(stragglers.waits) * (timeline.step_seconds or 0) / timeline.seconds
    unit = "per step" if 0.7 < waits_per_step < 1.3 else "at a time"
    return f"{subject} {verb} {mean} {unit} for {late}."
