"""Matches the hosts' containers, images and environments, to find those that a job may use."""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from ..grouping import grouped
from ..model.catalogue import Library
from ..model.inventory import Host
from ..model.locations import Location
from ..model.run import Run
from ..protocol.messages.libraries import LocationKind
from .container_names import exclusive_glob

#: One place as it is found on each host that has it, by host name.
Match = Mapping[str, Location]

# The kinds of sign that a job runs in a place, strongest first.
SIGNS = ("process", "library", "variable", "image", "name", "device")
# What differs between the hosts in a container's name: a rank, a random number or a hash.
_SERIAL = re.compile(r"(?<![a-z0-9])(?=[a-f]*\d)[0-9a-f]{4,}(?![a-z0-9])|\d+")


def wanted_libraries(run: Run) -> set[Library]:
    """Returns the libraries that some host lacks and that are worth looking for elsewhere."""
    missing = {library for library in Library for host in run.hosts if library in host.missing}
    if "nccl" in run.options:
        missing.discard(Library.NCCL)
    if "transport" in run.options:
        return missing
    if not any(host.gpus or host.has_gpu for host in run.hosts):
        missing.discard(Library.NCCL)
    is_chosen = not run.options.keys().isdisjoint(("container", "image", "python"))
    if run.kind != "doctor":
        return set() if is_chosen else missing
    # Few jobs need every library, so PyTorch is enough, and so is MPI where the user chose it.
    enough = {Library.TORCH, Library.MPI} if is_chosen else {Library.TORCH}
    return missing if enough <= missing else set()


def matches(run: Run, kind: LocationKind) -> list[Match]:
    """Returns the places of one kind that may have a wanted library, likeliest first."""
    wanted = wanted_libraries(run)
    likely = {
        host.name: sorted(
            (
                each
                for each in host.locations
                if each.kind == kind and _helps(run, host, each, wanted)
            ),
            key=_likelihood,
        )
        for host in run.hosts
    }
    found: list[Match] = []
    for key in _KEYS[kind]:
        found += _take(likely, key, len(run.hosts))
    if likely and not found and kind != "image" and all(likely.values()):
        # The names have nothing in common, so each host's likeliest is taken.
        found.append({host: locations.pop(0) for host, locations in likely.items()})
    found += _take(likely, _KEYS[kind][-1], 1)
    return sorted(
        filter(lambda match: _is_improvement(run, match, wanted), found),
        key=lambda match: (-len(match), min(map(_likelihood, match.values()))),
    )


def _environment_name(location: Location) -> str:
    """Returns the name of an environment's directory, with its project's if that is generic."""
    parent, name = posixpath.split(location.name.rpartition("/bin/")[0])
    return posixpath.basename(parent) + name if name.strip(".") in ("env", "venv") else name


# What the hosts' copies of one place can have in common, strictest first.
_KEYS: dict[LocationKind, Sequence[Callable[[Location], object]]] = {
    "container": (lambda each: each.name, lambda each: _SERIAL.sub("*", each.name)),
    "image": (lambda each: each.name,),
    "environment": (
        lambda each: each.name,
        lambda each: each.from_home or each.name,
        _environment_name,
    ),
}


def _take(
    likely: dict[str, list[Location]], key: Callable[[Location], object], min_hosts: int
) -> Iterator[Match]:
    """Yields the places with the same key on at least `min_hosts` hosts, and removes them."""
    keyed = ((key(each), (host, each)) for host, locations in likely.items() for each in locations)
    for group in grouped(keyed).values():
        match = {host: locations[0] for host, locations in grouped(group).items()}
        if len(match) >= min_hosts:
            for host, location in match.items():
                likely[host].remove(location)
            yield match


def _likelihood(location: Location) -> tuple[bool, ...]:
    """Returns a key that sorts the likeliest first."""
    lacks_torch = Library.TORCH not in (location.libraries or ())
    return ("process" not in location.signs, lacks_torch, *(s not in location.signs for s in SIGNS))


def _is_current(host: Host, location: Location) -> bool:
    """Returns whether this is the environment that the agent ran in."""
    is_beside = posixpath.dirname(location.name) == posixpath.dirname(host.python)
    return location.kind == "environment" and is_beside


def libraries_in(host: Host, location: Location) -> list[Library]:
    """Returns the libraries that were seen in a place, less any that failed to load there."""
    failed = host.missing if _is_current(host, location) else {}
    return [Library(name) for name in location.libraries or () if name not in failed]


def _helps(run: Run, host: Host, location: Location, wanted: set[Library]) -> bool:
    seen = set(libraries_in(host, location))
    if location.kind == "environment":
        return bool(seen & wanted)
    if not location.signs:
        return False
    if location.kind == "container" and "transport" not in run.options:
        # It is where the job runs, whatever it has.
        return bool(wanted)
    # The search can miss a library, and an image is not searched at all.
    if not seen or Library.TORCH in seen:
        seen |= {Library.TORCH, Library.NCCL}
    if location.libraries is None and "mpi" in " ".join(location.signs.values()).lower():
        seen.add(Library.MPI)
    return bool(seen & wanted)


def _is_improvement(run: Run, match: Match, wanted: set[Library]) -> bool:
    """Returns whether a match adds something: an environment must have one library everywhere."""
    located = [(run.host(name), location) for name, location in match.items()]
    if located[0][1].kind != "environment":
        return True
    is_current = all(_is_current(*pair) for pair in located)
    return not is_current and bool(wanted.intersection(*(libraries_in(*pair) for pair in located)))


def container_glob(run: Run, match: Match) -> str | None:
    """Returns a name or a glob that selects the match's container, and no other, on each host."""
    running = {
        host: [each.name for each in run.host(host).locations if each.kind == "container"]
        for host in match
    }
    names = {host: location.name for host, location in match.items()}
    if not all(names.values()):
        return "*" if all(len(each) == 1 for each in running.values()) else None
    return exclusive_glob(names, running)


def shared_python(match: Match) -> str | None:
    """Returns one value for `--python` that leads to the match's environment on each host."""
    for paths in (
        {each.name for each in match.values()},
        {each.from_home for each in match.values()},
    ):
        if len(paths) == 1:
            return paths.pop()
    return None


def search_path(run: Run, match: Match) -> list[str] | None:
    """Returns directories in an order in which each host finds the match's Python first."""
    remaining = list(dict.fromkeys(location.name for location in match.values()))
    present = {host: {each.name for each in run.host(host).locations} for host in match}
    ordered: list[str] = []
    while remaining:
        # A path can come next if no host that has it is still waiting for another.
        waiting = {host: each.name for host, each in match.items() if each.name in remaining}
        ready = [
            path
            for path in remaining
            if all(wanted == path or path not in present[host] for host, wanted in waiting.items())
        ]
        if not ready:
            return None
        ordered += ready
        remaining = [path for path in remaining if path not in ready]
    return list(map(posixpath.dirname, ordered))
