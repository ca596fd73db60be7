"""Builds the block that shows the ranks' Python stacks, grouped, with the odd ones out first."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from ...checks.stacks import wording
from ...checks.stacks.comparison import Comparison, Position, RankPosition, compare_ranks
from ...checks.stacks.files import identify
from ...checks.stacks.locations import own_frames
from ...checks.stacks.samples import Profile
from ...model.index import IndexedRun
from ...model.stacks import RankStacks, Stack, Thread
from ...textfile import one_line
from ..blocks import Block, Section, StackGroup, StackGroups, StackLine, StackPlace, Text, Trace

TITLE = "Python stacks"
# These keep the page of a large job small. The JSON has everything.
MAX_GROUPS, MAX_FRAMES = 12, 80
# A running job's ranks are shown in at most this many places, each with this share of the samples.
MAX_PLACES, MIN_SHARE = 4, 0.05


def last_seen(run: IndexedRun) -> Section | None:
    """Returns where each rank was last seen, as in the tracebacks or dumps of a job."""
    if not run.stacks:
        return None
    profile = Profile(run.stacks)
    positions = []
    for rank in run.stacks.ranks:
        if main := _current(profile, profile.working_thread(rank), rank.pid):
            children = (_current(profile, child.main, child.pid) for child in rank.children)
            positions.append(RankPosition(rank.rank, rank.host, main, list(filter(None, children))))
    uses_gpu = any(rank.main.location.operation == "synchronize" for rank in positions)
    return compared(compare_ranks(positions, uses_gpu)) if positions else None


def _current(profile: Profile, thread: Thread | None, pid: int | None) -> Position | None:
    if not thread or not (place := thread.current_place):
        return None
    return Position(pid, profile.stacks.stack(place.stack), profile.location(place))


def compared(comparison: Comparison, note: str = "") -> Section:
    """Returns the section for a job that has stopped, with one place for each group of ranks."""
    groups = []
    shown, omitted = wording.abridged(comparison.groups, MAX_GROUPS)
    for group in shown:
        first = group.ranks[0]
        traces = [_trace(_with_pid(wording.ranks_on_hosts([first]), first.main), first.main.stack)]
        if worker := first.worker:
            traces.append(_trace(_with_pid("its worker", worker), worker.stack))
        place = StackPlace(*wording.place(group, comparison.groups), traces)
        name = one_line(wording.ranks_on_hosts(group.ranks))
        groups.append(StackGroup(name, group in comparison.odd, [place]))
    blocks: list[Block] = [StackGroups(groups)]
    if omitted:
        ranks, places = wording.count_omitted(omitted)
        blocks.append(Text(f"The JSON has {ranks}, {places}.", "quiet"))
    return Section(TITLE, [*blocks, *([Text(note, "quiet")] if note else [])], "where each rank is")


def profiled(run: IndexedRun, odd: Collection[tuple[str, int | None]] = ()) -> Section | None:
    """Returns where a running job spends its time. `odd` has the hosts and pids to show apart."""
    if not run.stacks:
        return None
    profile = Profile(run.stacks)
    sampled = [rank for rank in run.stacks.ranks if rank.main]
    groups = [
        group
        for is_odd in (True, False)
        for group in _profiles(profile, [r for r in sampled if (r.key in odd) == is_odd], is_odd)
    ]
    return Section(TITLE, [StackGroups(groups)], "share of the samples") if groups else None


def _profiles(profile: Profile, ranks: Sequence[RankStacks], is_odd: bool) -> Iterator[StackGroup]:
    """Yields the ranks' places taken together, and those of their loaders' workers."""
    threads = [thread for rank in ranks if (thread := profile.working_thread(rank))]
    positions = [RankPosition(rank.rank, rank.host, Position.of((), rank.pid)) for rank in ranks]
    if not (places := list(_places(profile, threads))):
        return
    name = one_line(wording.ranks_on_hosts(positions))
    yield StackGroup(name, is_odd, places)
    children = [child.main for rank in ranks for child in rank.children]
    if places := list(_places(profile, children, "loading")):
        yield StackGroup(f"workers of {name}", is_odd, places)


def _places(
    profile: Profile, threads: Sequence[Thread], activity: str | None = None
) -> Iterator[StackPlace]:
    """Yields the commonest locations of these threads, each with its commonest stack."""
    # One stack can be two locations, such as `backward` while it computes and while it waits.
    stacks: defaultdict[object, Counter[int]] = defaultdict(Counter)
    for place in (place for thread in threads for place in thread.places):
        location = profile.location(place)
        for key in (location, location.chain):
            stacks[key][place.stack] += place.samples
    shares = profile.shares(*threads).items()
    wanted = [(at, share) for at, share in shares if activity in (None, at.activity)]
    for location, share in wanted[:MAX_PLACES]:
        if share >= MIN_SHARE:
            ((index, _),) = (stacks[location] or stacks[location.chain]).most_common(1)
            trace = _trace("the commonest stack", profile.stacks.stack(index))
            yield StackPlace(one_line(location.what), one_line(location.where), [trace], share)


def _with_pid(name: str, position: Position) -> str:
    has_pid = position.pid and not name.startswith("process")
    return f"{name} (pid {position.pid})" if has_pid else name


def _trace(name: str, stack: Stack) -> Trace:
    lines = []
    for frame in own_frames(stack):
        # A library's directory is long, and says nothing.
        origin, short_name = identify(frame.file)
        path = frame.file if origin == "user" else short_name
        lines.append(
            StackLine(one_line(f"{path}:{frame.line} in {frame.function}"), origin == "user")
        )
    if len(lines) > MAX_FRAMES + 1:
        gap = StackLine(f"({len(lines) - MAX_FRAMES:,} more frames are in the JSON)", False)
        lines[MAX_FRAMES // 2 : -MAX_FRAMES // 2] = [gap]
    ending = ", most recent call last:" if lines else ": no Python code is running"
    return Trace(one_line(name) + ending, lines)
