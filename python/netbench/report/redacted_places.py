"""Lists the containers, images and environments that a run names, for `--redact`."""

import re
from collections.abc import Iterable, Iterator

from ..checks.container_names import repository
from ..model.run import Run

# A glob for several containers, which a suggested command always quotes.
_GLOB = re.compile(r"--container '([^' ]+)'")


def container_names(run: Run) -> Iterator[tuple[str, str]]:
    """Yields the names of the run's containers and images, each after its kind of placeholder."""
    entered = [host.container for host in run.hosts if host.container]
    for name in (run.options.get("container", ""), *(container.name for container in entered)):
        yield "container", name
    for image in (run.options.get("image", ""), *(container.image for container in entered)):
        yield "image", image
        # A fix may build another image, which it names after this one.
        yield "image", repository(image)
    yield from (("id", container.image_id) for container in entered)
    yield from (("container", name) for name in run.other_containers)
    watched = run.watch.processes if run.watch else []
    yield from (("container", rank.container) for rank in watched if rank.container)
    yield from _environments([run.options.get("python"), *(host.python for host in run.hosts)])
    yield from _suggested_names(run)
    texts = [*run.problems, *run.not_checked, *(finding.fix for finding in run.findings)]
    yield from (("container", name) for name in _GLOB.findall("\n".join(texts)))


def _suggested_names(run: Run) -> Iterator[tuple[str, str]]:
    """Yields the same for the places that netbench found libraries in."""
    for location in (each for host in run.hosts for each in host.locations):
        pythons = [location.python, location.from_home]
        if location.kind == "environment":
            pythons.append(location.name)
        elif location.signs:
            yield location.kind, location.name
            yield "image", location.signs.get("image", "")
        if location.signs or location.libraries:
            yield from _environments(pythons)


def _environments(pythons: Iterable[str | None]) -> Iterator[tuple[str, str]]:
    """Yields the directory that each Python is installed in, unless it is the system's."""
    for python in filter(None, pythons):
        directory = python.rpartition("/")[0].removesuffix("/bin")
        if directory not in ("bin", "/usr", "/usr/local"):
            yield "environment", directory
