"""Finds gaps: evidence that a pass needs and a run lacks. Each feature picks those that apply."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .. import units
from ..model.catalogue import RDMA
from ..model.evidence import Direction, Reach
from ..model.index import IndexedRun
from ..model.run import Link, Run
from . import labels
from .findings.launch import START_CODES
from .findings.shortfall import above_ceiling
from .topology import Layout


class Gap(NamedTuple):
    """Something that a run failed to test or judge, with the sentence that reports it."""

    text: str
    #: False if the command still did all that it was asked to, and so exits with 0.
    fails_command: bool = True


def unfinished(run: Run, needs_every_host: bool) -> Iterator[Gap]:
    """Yields the reasons why the run did not do all that it was asked to, most serious first."""
    if run.status == "interrupted":
        yield Gap("The run was interrupted.")
    if needs_every_host:
        failures = (finding for finding in run.findings if finding.code in START_CODES)
        if hosts := list(dict.fromkeys(finding.host or "a host" for finding in failures)):
            yield Gap(f"netbench could not start on {labels.host_list(hosts)}.")
    yield from map(Gap, run.problems)
    if run.status == "failed" and not run.problems:
        yield Gap("The run ended early, with an internal error.")


def unjudged(run: Run) -> Iterator[Gap]:
    """Yields the links and scenarios that were tested but got no verdict."""
    if text := unjudged_links(run.links):
        yield Gap(text)
    if unknown := [scenario.name for scenario in run.scenarios if scenario.verdict == "unknown"]:
        yield Gap(f"Scenarios that could not be judged: {', '.join(dict.fromkeys(unknown))}.")


def impossible_rates(run: Run) -> Iterator[Gap]:
    """Yields a gap if a figure is above its ceiling by more than a burst can explain."""
    if any(f.code == above_ceiling.code and f.severity != "note" for f in run.findings):
        yield Gap("A rate is above the link's ceiling, so one of them is wrong.", False)


def unjudged_links(links: Sequence[Link]) -> str:
    """Returns a sentence that counts the links without a verdict, or "" if there are none."""
    unknown = [link for link in links if link.verdict == "unknown"]
    if not unknown:
        return ""
    reasons = {link.reason_code for link in unknown}
    reason = reasons.pop() if len(reasons) == 1 else None
    share = f"{len(unknown):,} of {units.count(len(links), 'link direction')}"
    return f"{share} could not be judged" + (f": {reason.text}." if reason and reason.text else ".")


def unmeasured(run: Run) -> Iterator[Gap]:
    """Yields the series and links that have no figure."""
    failed = [
        series
        for series in run.series
        if series.status == "failed" or (series.status == "ok" and not series.points)
    ]
    if failed:
        yield Gap(f"{len(failed):,} of {len(run.series):,} series could not be measured.")
    if no_rate := [link for link in run.links if not link.bits_per_s]:
        yield Gap(f"No rate could be measured for {directions(no_rate)}.")
    if not run.links and not any(series.points for series in run.series):
        yield Gap("Nothing was measured.")


def untested_links(run: IndexedRun, required: Sequence[Reach] | None = None) -> Iterator[Gap]:
    """Yields the links that were not fully tested. By default, every working link is `required`."""
    if not run.links:
        yield Gap("No link was tested.")
    else:
        yield from skipped_links(run, required)


def skipped_links(run: IndexedRun, required: Sequence[Reach] | None = None) -> Iterator[Gap]:
    """Yields the same as `untested_links`, but accepts a run that had no link to test."""
    if one_way := [link for link in run.links if not run.reverse_of(link)]:
        yield Gap(f"Tested in only one direction: {directions(one_way)}.")
    # In a run that was stored before the data check existed, no link has one.
    unchecked = [link for link in run.links if link.verdict == "pass" and not link.data_check]
    if unchecked and any(link.data_check for link in run.links):
        yield Gap(f"The data was not checked on {directions(unchecked)}.")
    if required is None:
        required = [probe for probe in run.reachability if not probe.error]
    # If only RDMA was asked for, the links without it are left out on purpose.
    if run.options.get("transport", "").strip(", ") == RDMA.name:
        required = [probe for probe in required if probe.rdma]
    tested = {physical_ports(run, link) for link in run.links}
    skipped = (probe for probe in required if physical_ports(run, probe) not in tested)
    places = (labels.place(run.in_order(probe), probe.interfaces) for probe in skipped)
    if names := list(dict.fromkeys(places)):
        yield Gap(f"Links that were found and not tested: {labels.host_list(names)}.")


def untested_interfaces(run: IndexedRun) -> str:
    """Returns a sentence naming the cabled, untested NICs that are as fast as the tested ones."""
    nics = run.derived(Layout).faster_untested() if run.reachability else []
    if "iface" in run.options:
        # Those that it selected are untested for another reason, which the report gives.
        selected = {(nic.host, nic.interface) for nic in run.untested}
        nics = [nic for nic in nics if nic.key not in selected]
    if not nics:
        return ""
    hosts = labels.host_list(list(dict.fromkeys(nic.host.name for nic in nics)))
    names = labels.host_list(list(dict.fromkeys(nic.interface.name for nic in nics)))
    return f"Not tested: {names} on {hosts}."


def physical_ports(run: IndexedRun, link: Direction) -> frozenset[tuple[str, str]]:
    """Returns the host and physical port at each end. Two interfaces can share one port."""
    return frozenset((host, run.port(host, name)[1].port_id or name) for host, name in link.ports)


def directions(links: Sequence[Link]) -> str:
    """Returns the links' directions as a list for a sentence."""
    return labels.host_list([labels.direction(link.hosts, link.interfaces) for link in links])
