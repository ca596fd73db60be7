"""Rules that point to the container, image or environment that has the job's libraries."""

import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from ... import units
from ...grouping import grouped
from ...model.catalogue import Library
from ...model.index import IndexedRun
from ...model.run import Command, Run, Severity
from ...options.values import HOSTS
from .. import labels, locations
from ..locations import Match
from .entry import Diagnosis, Stage, finding
from .fixes import rerun, unrecorded_reminder

CODE = "libraries-elsewhere"
MAX_OFFERS = 3
LIBRARY_NAMES = {Library.TORCH: "PyTorch", Library.NCCL: "NCCL", Library.MPI: "mpi4py"}
SIGN_PHRASES = {
    "process": "runs {}",
    "variable": "sets {}",
    "image": "was started from '{}'",
    "name": "is named like a job's container",
    "device": "was given {}",
}


class _Offer(NamedTuple):
    """One place to suggest: a sentence about it, what to do first, and the command."""

    evidence: str
    command: Command | None
    first: str = ""


@finding(
    CODE,
    fix="Add the `--container` that it prints",
    variant="container",
    stage=Stage.STARTUP,
    rank=10,
)
def in_container(run: IndexedRun) -> Iterator[Diagnosis]:
    """The hosts lack PyTorch, NCCL or mpi4py, and a running container seems to be the job's. From
    `doctor` it is a warning, since the container was not checked.
    """
    severity: Severity = "warning" if run.kind == "doctor" and unchecked_container(run) else "note"
    yield from _diagnosis(run, _containers(run), _container_offer, "container", severity)


@finding(
    CODE,
    fix="Add the `--python` that it prints",
    variant="environment",
    stage=Stage.STARTUP,
    rank=11,
)
def in_environment(run: IndexedRun) -> Iterator[Diagnosis]:
    """The hosts' Python lacks a library that a conda or virtual environment has."""
    found = locations.matches(run, "environment")
    yield from _diagnosis(run, _best(run, found), _environment_offer, "environment")


@finding(
    CODE, fix="Add the `--image` that it prints", variant="image", stage=Stage.STARTUP, rank=12
)
def in_image(run: IndexedRun) -> Iterator[Diagnosis]:
    """The hosts lack a library that one of their container images probably has."""
    offers = (_container_offer(run, match) for match in _containers(run))
    if not any(offer.command and not offer.first for offer in offers):
        found = locations.matches(run, "image")
        yield from _diagnosis(run, _best(run, found), _image_offer, "image")


LOCATION_RULES = (in_container, in_environment, in_image)


def unchecked_container(run: IndexedRun) -> str | None:
    """Returns a sentence for the verdict if the job evidently runs in an unchecked container."""
    inside = [host.name for host in run.hosts if host.in_container]
    if inside and (bare := [host.name for host in run.hosts if not host.in_container]):
        return (
            f"netbench was in a container on {labels.host_list(inside)}, but on the bare host on "
            f"{labels.host_list(bare)}. If the job runs in containers, run netbench outside them, "
            "with --container NAME."
        )
    for match in _containers(run):
        # On only some hosts, a container that merely has PyTorch or a GPU may be anything.
        signs = {sign for location in match.values() for sign in location.signs}
        if not _lacking(run, match) or signs - {"library", "device"}:
            name = next(iter(match.values())).name
            where = f"the container '{name}'" if name else "a container"
            return (
                f"Your job seems to run in {where}, but only the hosts were checked. "
                f"To check the container, see {CODE} below."
            )
    return None


def _containers(run: IndexedRun) -> list[Match]:
    return locations.matches(run, "container")


def _best(run: Run, found: Sequence[Match]) -> Sequence[Match]:
    """Returns the matches that are on every host, or all of them if none is."""
    return [match for match in found if not _lacking(run, match)] or found


def _lacking(run: Run, match: Match) -> list[str]:
    return [host.name for host in run.hosts if host.name not in match]


def _diagnosis(
    run: IndexedRun,
    found: Sequence[Match],
    offer_of: Callable[[IndexedRun, Match], _Offer],
    noun: str,
    severity: Severity = "note",
) -> Iterator[Diagnosis]:
    if not found:
        return
    offers = [offer_of(run, match) for match in found[:MAX_OFFERS]]
    evidence = [_what_is_missing(run), *(offer.evidence for offer in offers)]
    if more := len(found) - len(offers):
        evidence.append(f"The JSON lists {units.count(more, f'more {noun}')}, under locations.")
    commands = list(dict.fromkeys(offer.command for offer in offers if offer.command))
    fix = list(dict.fromkeys(offer.first for offer in offers if offer.first))
    if commands[1:]:
        fix.append(f"Run the command for the {noun} that your job uses.")
    elif not fix:
        fix.append(f"If your job uses that {noun}, test there.")
    no_gpu = [host.name for host in run.hosts if not (host.gpus or host.has_gpu)]
    if no_gpu and locations.wanted_libraries(run) == {Library.NCCL}:
        fix.append(f"NCCL also needs a GPU, and none was found on {labels.host_list(no_gpu)}.")
    if commands and (reminder := unrecorded_reminder(run, changes_place=noun != "environment")):
        fix.append(reminder)
    yield Diagnosis(
        severity=severity,
        certainty="proved" if noun == "environment" else "suspected",
        evidence=" ".join(evidence),
        fix=" ".join(fix),
        commands=commands,
    )


def _what_is_missing(run: Run) -> str:
    wanted = locations.wanted_libraries(run)
    hosts = [host.name for host in run.hosts if not wanted.isdisjoint(host.missing)]
    everywhere = [each for each in wanted if all(each in run.host(name).missing for name in hosts)]
    return f"netbench found no {_names(everywhere or wanted, 'or')} on {labels.host_list(hosts)}."


def _names(libraries: Iterable[str], conjunction: str) -> str:
    present = set(libraries)
    *others, last = (name for library, name in LIBRARY_NAMES.items() if library in present)
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def _quoted(run: Run, match: Match) -> str:
    """Returns "'x'" if every host has that name, and otherwise "'x' on a ('y' on b)"."""
    hosts_by_name = grouped((location.name, host) for host, location in match.items())
    if len(hosts_by_name) == 1 and not _lacking(run, match):
        return f"'{next(iter(hosts_by_name))}'"
    first, *others = [
        f"'{name}' on {labels.host_list(hosts)}" for name, hosts in hosts_by_name.items()
    ]
    rest = others if len(others) <= 2 else [f"{others[0]}, and {len(others) - 1} more"]
    return f"{first} ({'; '.join(rest)})" if rest else first


def _rerun_on(
    run: Run, match: Match, first: str, **changes: str | bool | None
) -> tuple[Command, str]:
    """Returns the command for the hosts that have the place, and what has to be done before it.

    One host is not enough for a job, so then the others must get the place, as `first` says.
    """
    lacking = _lacking(run, match)
    if not lacking:
        return rerun(run, None, **changes), ""
    if len(match) == 1 or ("iface" in run.options and ":" in run.options["iface"]):
        return rerun(run, None, **changes), first.format(labels.host_list(lacking))
    given = HOSTS.parse(run.options["hosts"]) if "hosts" in run.options else ()
    logins = {spec.name: f"{spec.user}@" for spec in given if spec.user}
    hosts = ",".join(logins.get(name, "") + name for name in match)
    return rerun(run, None, hosts=hosts, hostfile=None, **changes), ""


def _container_offer(run: IndexedRun, match: Match) -> _Offer:
    likeliest = max(match.values(), key=lambda location: len(location.signs))
    facts = [f"has {_names(likeliest.libraries, 'and')}"] if likeliest.libraries else []
    facts += [
        phrase.format(likeliest.signs[sign])
        for sign, phrase in SIGN_PHRASES.items()
        if sign in likeliest.signs
    ]
    about = " and ".join(facts[:2])
    if likeliest.libraries == []:
        about += ", though the libraries are not in the usual places there"
    glob = locations.container_glob(run, match)
    if unnamed := [host for host, location in match.items() if not location.name]:
        return _unnamed_offer(run, match, unnamed, about, glob)
    evidence = f"The running container {_quoted(run, match)} {about}."
    if not glob:
        advice = "No one glob selects it on each host. Give it the same name on all of them, with "
        return _Offer(evidence, None, f"{advice}{likeliest.engine} rename, and add --container.")
    if inside := [name for name in _lacking(run, match) if run.host(name).in_container]:
        # From within a container, netbench sees neither its name nor the others on that host.
        command = rerun(run, None, container=glob, python=likeliest.python)
        leave = f"Run netbench on the host, outside the container on {labels.host_list(inside)}."
        return _Offer(evidence, command, leave)
    start = "Start the container on {} too."
    return _Offer(evidence, *_rerun_on(run, match, start, container=glob, python=likeliest.python))


def _unnamed_offer(
    run: IndexedRun, match: Match, hosts: list[str], about: str, glob: str | None
) -> _Offer:
    """Returns the offer of a container that /proc shows, but its engine did not list."""
    location = match[hosts[0]]
    evidence = f"A {location.engine} container on {labels.host_list(hosts)} {about}, but "
    if not location.needs_sudo:
        return _Offer(
            f"{evidence}{location.engine} did not list it.",
            rerun(run),
            f"Find out why {location.engine} does not list its containers there.",
        )
    advice = "The command needs passwordless sudo."
    if location.engine == "docker":
        advice += " Without that, join the docker group there and repeat your own command."
    is_everywhere = glob and not _lacking(run, match)
    return _Offer(
        f"{evidence}only root can see its name or enter it.",
        rerun(run, container=glob, sudo=True) if is_everywhere else rerun(run, sudo=True),
        advice,
    )


def _image_offer(run: IndexedRun, match: Match) -> _Offer:
    image = next(iter(match.values()))
    why = (
        f"it sets {image.signs['variable']}" if "variable" in image.signs else "judging by its name"
    )
    evidence = f"The local image {_quoted(run, match)} is made for such jobs ({why})."
    copy = "Copy or pull the image to {} too."
    return _Offer(evidence, *_rerun_on(run, match, copy, image=image.name))


def _environment_offer(run: IndexedRun, match: Match) -> _Offer:
    seen = (locations.libraries_in(run.host(host), location) for host, location in match.items())
    python = locations.shared_python(match)
    where = f"'{python}'" if python and not _lacking(run, match) else _quoted(run, match)
    in_use = " and is in use" if any(each.signs for each in match.values()) else ""
    evidence = f"{where} has {_names(set(Library).intersection(*seen), 'and')}{in_use}."
    create = "Create the same environment on {} too."
    if python:
        return _Offer(evidence, *_rerun_on(run, match, create, python=python))
    if directories := locations.search_path(run, match):
        # --python takes one path, but each host finds its own on a PATH that lists them all.
        set_path = f"PATH={shlex.quote(':'.join(directories))}:$PATH"
        return _Offer(evidence, *_rerun_on(run, match, create, python=None, shell_init=set_path))
    advice = "Link the environment to the same path on every host, and give its Python to --python."
    return _Offer(evidence, None, advice)
