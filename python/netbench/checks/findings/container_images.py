"""The rule for containers whose images or packages differ between the hosts."""

import re
from collections.abc import Iterator, Sequence

from ... import units
from ...grouping import grouped
from ...model.index import IndexedRun
from ...model.inventory import Host
from .. import labels
from ..container_names import canonical
from ..containers import view_of
from .entry import Diagnosis, Stage, finding, note

MAX_DIFFERENCES = 6
_IMAGE_ID = re.compile(r"(?:sha256:)?[0-9a-f]{12,64}|")


@finding(
    "version-mismatch",
    "Use the same image on every host",
    variant="image",
    stage=Stage.CONTAINER,
    rank=6,
)
def image_mismatch(run: IndexedRun) -> Iterator[Diagnosis]:
    """The hosts' containers have different images or packages. A note if only the image's ID
    differs, as it does when each host builds the image itself.
    """
    hosts = [host for host in run.hosts if host.in_container]
    ids = {host.container.image_id for host in hosts if host.container} - {""}
    names = {host.name: host.container.image for host in hosts if host.container}
    # One ID proves that the images are the same, and an image that is given by ID has no name.
    names = {host: name for host, name in names.items() if not _IMAGE_ID.fullmatch(name)}
    has_other_names = len(ids) != 1 and len(set(map(canonical, names.values()))) > 1
    differences = [f"the image is {_by_host(names)}"] if has_other_names else []
    differences += _package_differences([host for host in hosts if host.container_view])
    fix = (
        "Create every container from one image, and install nothing in only some of them. To copy "
        "an image to another host, save it to a file and load it there, or pull it by its digest."
    )
    if differences:
        listed, more = differences[:MAX_DIFFERENCES], len(differences) - MAX_DIFFERENCES
        listed += [f"and {units.count(more, 'more package')}"] if more > 0 else []
        yield Diagnosis(
            severity="warning",
            evidence=f"The hosts' containers differ: {'; '.join(listed)}. A job may then behave "
            "differently on each host.",
            fix=fix,
        )
    elif len(ids) > 1:
        yield note(
            evidence="The containers' images have different IDs, but the same Python packages and "
            "communication libraries. That is normal if each host built or imported its own copy.",
            fix="If they should be identical, pull the image by its digest on every host.",
        )


def _package_differences(hosts: Sequence[Host]) -> Iterator[str]:
    installed = {host.name: view_of(host).packages | host.libraries for host in hosts}
    libraries = [name for host in hosts for name in host.libraries if name != "gpu driver"]
    packages = sorted(name for host in hosts for name in view_of(host).packages)
    for name in dict.fromkeys([*libraries, *packages]):
        versions = {host: has.get(name, "absent") for host, has in installed.items()}
        if len(set(versions.values())) > 1:
            yield f"{name} is {_by_host(versions)}"


def _by_host(values: dict[str, str]) -> str:
    by_value = grouped((value, host) for host, value in values.items())
    return " and ".join(f"{value} on {labels.host_list(of)}" for value, of in by_value.items())
