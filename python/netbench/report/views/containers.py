"""Says which containers a run tested, so that nobody takes its results for the hosts' own."""

from ...checks import labels
from ...grouping import grouped
from ...model.inventory import Host
from ...model.run import Run

SHORT_ID_LENGTH = 12


def describe(host: Host) -> str:
    """Returns words such as "the Docker container job (image ubuntu)", or "" for a bare host."""
    if not (container := host.container):
        engine = f"{host.inside.capitalize()} " if host.inside else ""
        return f"a {engine}container" if host.in_container else ""
    if container.temporary:
        return f"a temporary {container.engine.capitalize()} container of {container.image}"
    return f"the {container.engine.capitalize()} container {container.name} ({container.image})"


def image_id(host: Host) -> str:
    return host.container.image_id[:SHORT_ID_LENGTH] if host.container else ""


def where_tested(run: Run) -> str:
    """Returns a sentence that names each host's container, or "" if none has one."""
    by_place = grouped((describe(host), host.name) for host in run.hosts if host.in_container)
    if not by_place:
        return ""
    places = [f"{place} on {labels.host_list(hosts)}" for place, hosts in by_place.items()]
    if len(places) > 4:
        # Recipes number their containers, so each host may have another name.
        places[1:] = [f"containers on {sum(map(len, [*by_place.values()][1:]))} more hosts"]
    return f"Tested inside {', and '.join(places)}."
