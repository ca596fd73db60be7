"""What a run tested and when, for the top of a document."""

from collections.abc import Iterable

from ... import units
from ...checks import labels
from ...model.run import Run


def tested(run: Run) -> dict[str, str]:
    """Returns the report's header fields by label, without the empty ones."""
    measured = [series for series in run.series if series.points]
    interfaces = (
        name for link in run.links or run.reachability for name in link.interfaces[link.sender]
    )
    transports = [link.transport for link in run.links] + [series.transport for series in measured]
    sizes = [point.bytes for series in measured for point in series.points]
    size_range = dict.fromkeys(map(units.size, (min(sizes), max(sizes)) if sizes else ()))
    soaks = [link.soak.seconds for link in run.links if link.soak]
    files = run.options.get("files") or run.options.get("log") or ""
    entered = [host.container for host in run.hosts if host.container]
    facts = {
        "When": when(run),
        "Took": units.duration(run.seconds) if run.seconds and run.hosts and not files else "",
        "Read": ", ".join(map(str, files)) if isinstance(files, list) else str(files),
        "Hosts": labels.host_list([host.name for host in run.hosts]),
        "Container": _listed(container.name for container in entered if not container.temporary),
        "Image": _listed(container.image for container in entered),
        "Interfaces": _listed(interfaces) if not run.is_imported else "",
        "Transports": ", ".join(dict.fromkeys(transports)),
        "Messages": " to ".join(size_range),
        "Soak": units.duration(round(min(soaks))) if soaks else "",
        "Scenarios": ", ".join(dict.fromkeys(scenario.name for scenario in run.scenarios)),
    }
    return {name: value for name, value in facts.items() if value}


def _listed(names: Iterable[str]) -> str:
    return labels.host_list(list(dict.fromkeys(names)))


def when(run: Run) -> str:
    """Returns the run's start time, to the minute, with its UTC offset."""
    # `started` is ISO 8601: 16 characters up to the minute, and 19 before the UTC offset.
    offset = run.started[19:].replace("+00:00", "")
    return f"{run.started[:16].replace('T', ' ')} UTC{offset}" if run.started else ""
