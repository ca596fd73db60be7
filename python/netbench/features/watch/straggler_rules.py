"""The finding of `watch` about ranks that the others keep waiting for."""

from collections.abc import Iterator

from ... import units
from ...checks.findings.entry import Diagnosis, Stage, finding, warning
from ...checks.stacks.activities import Activity
from ...checks.stacks.wording import quoted_stack
from ...model.index import IndexedRun
from ...model.run import Finding
from .hangs import is_stuck
from .stragglers import Doubt, Stragglers, find_stragglers, find_suspects, longest_pause
from .timeline import Timeline, before_first_lost_host
from .wait_shares import Source, estimates
from .wording import ACTIVITY_PHRASES, capitalised, hosts_of, rank_names, sole_host, with_pid

# A doubtful wait of this share of the time prevents a pass.
MIN_UNRESOLVED_SHARE = 1 / 3
ROUTINE_PAUSES = ("saving", "compiling")
# Each completes "The other ranks ... for 80% of the time".
WAITING: dict[Source, str] = {
    "stacks": "waited in communication calls",
    "syncs": "waited in collectives or for queued work, as at a GPU synchronisation,",
    "stalls": "queued GPU work or waited for it",
    "states": "blocked, as Gloo ranks do in a collective,",
    "polling": "polled the network, as waiting ranks do,",
    "sockets": "had sent their part of a collective and waited",
}
DOING: dict[Activity, str] = {**ACTIVITY_PHRASES, "gpu-sync": "computing"}
ADVICE: dict[str, str] = {
    "loading data": "Compare that host's storage, share of the data and CPU load with the others'. "
    "If they are alike, give the DataLoader more workers (num_workers).",
    "saving": "Save less often, to faster storage, or in the background, as "
    "torch.distributed.checkpoint.async_save does.",
    "compiling": "Watch again once it has compiled. If it keeps compiling, TORCH_LOGS=recompiles "
    "says why.",
    "computing": "Compare that rank's share of the work, and its host's clocks, temperature and "
    "other programs, with the others'.",
    "waiting for a CPU": "Look for other programs on that host, and check the rank's CPU affinity "
    "and number of threads (OMP_NUM_THREADS).",
}
ADVICE_FOR_A_LINE = "Find out why that line takes longer on that rank, or share its work out."
GENERAL_ADVICE = (
    "Compare that host with the others: its GPU clocks and temperature, its data loader, other "
    "programs, and its share of the work."
)
DOUBTS: dict[Doubt, str] = {
    "chance": "With so few steps or samples that may be chance. Watch for longer with --duration.",
    "once": "That was one pause. To see whether it repeats, watch for longer with --duration.",
    "cpus": "All the ranks were competing with other work for CPUs, which may explain it.",
    "unseen-feeder": "It was waiting for input, from a source that could not be compared.",
    "roles": "That is normal for ranks with different roles, such as the stages of a pipeline or a "
    "server and its workers.",
}


@finding(
    "straggler",
    "It depends on what that rank does instead: loading data, computing or saving",
    stage=Stage.RUNNING_JOB,
    rank=4,
)
def straggler(run: IndexedRun) -> Iterator[Diagnosis]:
    """The job loses 15% of its time or more because the other ranks wait for the same ranks."""
    timeline = run.derived(Timeline)
    if is_stuck(run) or not (found := run.derived(find_stragglers)):
        return
    # Sockets show a wait directly. Polling and GPU synchronisations have other causes too.
    waited = sum(wait.end - wait.start for wait in found.waits)
    seconds = run.derived(before_first_lost_host).seconds
    is_direct = (
        found.source in ("stacks", "states") or waited >= found.loss.share.value * seconds / 2
    )
    is_proved = is_direct and not timeline.watch.is_partial
    advice = ADVICE.get(_cause(found) or "", ADVICE_FOR_A_LINE if found.work else GENERAL_ADVICE)
    yield warning(
        certainty="proved" if is_proved else "suspected",
        host=sole_host(run, hosts_of(found.ranks)),
        evidence=" ".join(_evidence(found, is_direct)),
        fix=f"{advice} A faster network would not shorten that wait.",
        quotes=tuple(_quotes(found)),
    )


def _cause(found: Stragglers) -> str | None:
    """Returns what the latest rank does instead of waiting, such as "loading data"."""
    if found.loss.extra_run_queue_share >= 0.75 * found.loss.share.value:
        return "waiting for a CPU"
    if found.loss.feeder:
        return "loading data"
    return DOING.get(found.work.activity) if found.work else None


def _others(found: Stragglers) -> str:
    is_single = len(found.others) == 1 and found.others[0].rank is not None
    return f"Rank {found.others[0].rank}" if is_single else "The other ranks"


def _evidence(found: Stragglers, is_direct: bool) -> Iterator[str]:
    yield (
        f"{_others(found)} {WAITING[found.source]} for {found.others_share:.0%} of the time, and "
        f"{with_pid(found.ranks)} for {found.late_share:.0%}."
    )
    who = capitalised(rank_names(found.ranks[:1])) if found.ranks[1:] else "It"
    if work := found.work:
        yield (
            f"{who} spent {work.share:.0%} of the time {DOING.get(work.activity, 'elsewhere')}, "
            f"against {work.usual_share:.0%}, mostly at {work.position.location.where}."
        )
    if feeder := found.loss.feeder:
        whose = "Its" if work or who == "It" else f"{who}'s"
        where = f", mostly at {feeder.position.location.where}" if feeder.position else ""
        yield (
            f"{whose} data loader's workers were busy for {found.loss.late.busy.value:.0%} of the "
            f"time, against {found.loss.usual.busy.value:.0%}{where}."
        )
    if _cause(found) == "waiting for a CPU":
        yield f"It waited for a CPU for {found.loss.extra_run_queue_share:.0%} more of the time."
    if found.source == "polling":
        yield "Those shares are rough, since they come from CPU time in the kernel."
    elif is_direct:
        bound = "about" if feeder else "up to"
        yield f"That costs the job {bound} {found.loss.share.value:.0%} of its time."
    else:
        yield "That delays the job, unless its GPU still has queued work meanwhile."


def _quotes(found: Stragglers) -> Iterator[str]:
    if found.work:
        yield from quoted_stack(rank_names(found.ranks[:1]), found.work.position)
    if found.loss.feeder and found.loss.feeder.position:
        yield from quoted_stack("its worker", found.loss.feeder.position)


def headline(run: IndexedRun, finding: Finding) -> str | None:
    if not (found := run.derived(find_stragglers)):
        return None
    subject = _others(found)
    suffix = "s" if subject.startswith("Rank") else ""
    verb = f"wait{suffix}" if finding.certainty == "proved" else f"seem{suffix} to wait"
    timeline, share = run.derived(before_first_lost_host), found.loss.share.value
    amount = f" {share:.0%} of the time"
    # A rank may be late in only some steps, as when it saves a checkpoint.
    if timeline.step_seconds and longest_pause(timeline) < 2 * timeline.step_seconds:
        amount = f" {units.duration(share * timeline.step_seconds)} per step"
    if found.source == "polling":
        amount = ""
    cause = _cause(found) if not found.ranks[1:] else None
    doing = f", which is {cause}" if cause in ADVICE else ""
    return f"{subject} {verb}{amount} for {rank_names(found.ranks)}{doing}."


def not_checked(run: IndexedRun) -> Iterator[str]:
    """Yields why a running job with no straggler finding may still have a straggler."""
    timeline = run.derived(Timeline)
    if timeline.has_only_counters or not timeline.bursts or len(timeline.watch.processes) < 2:
        return
    if is_stuck(run) or run.derived(find_stragglers):
        return
    sources = {estimate.source for estimate in estimates(run)}
    if suspects := run.derived(find_suspects):
        yield f"whether a rank is late: {_doubtful_wait(suspects).removesuffix('.')}"
    elif "syncs" in sources:
        yield "late ranks with a slow GPU: they wait at a synchronisation, just as the others do"
    elif not sources & {"stacks", "states"}:
        yield (
            "late ranks: neither Python stacks nor process states showed when these ranks wait, "
            "and their traffic shows only some waits"
        )


def open_question(run: IndexedRun) -> str | None:
    """Returns the wait that is too doubtful for a finding and too large for a pass, if any."""
    suspects = run.derived(find_suspects)
    if not suspects or suspects.doubt in (None, "cpus", "roles"):
        return None
    is_large = suspects.loss.share.value >= MIN_UNRESOLVED_SHARE
    if suspects.doubt == "once":
        # A checkpoint or a compilation that has ended is normal.
        is_open = is_large and not (suspects.work and suspects.work.activity in ROUTINE_PAUSES)
    else:
        is_open = is_large or suspects.loss.is_fed
    return f"{capitalised(rank_names(suspects.ranks))} may be late." if is_open else None


def _doubtful_wait(suspects: Stragglers) -> str:
    """Returns sentences that say who seemed late, and why that is no finding."""
    assert suspects.doubt
    work = suspects.work
    doing = DOING.get(work.activity, "elsewhere") if work else ""
    where = f", {doing} at {work.position.location.where}," if work else ""
    return (
        f"{rank_names(suspects.ranks)}{where} kept the others waiting for "
        f"{suspects.loss.share.value:.0%} of the time. {DOUBTS[suspects.doubt]}"
    )
