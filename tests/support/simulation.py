"""Simulates a run of `verify`: real planning and verdicts, with given rates and no hosts."""

from msgspec.structs import replace

from netbench.checks import link_verdicts
from netbench.checks.ceilings import rdma_ceiling, tcp_ceiling
from netbench.checks.jobs import prediction
from netbench.checks.jobs.host_ring import fastest_ring
from netbench.checks.jobs.launch.spec import LaunchSpec, settings
from netbench.checks.jobs.launch.table import launch_lines
from netbench.checks.jobs.links import Networks
from netbench.features import registry
from netbench.model.catalogue import LAUNCHERS
from netbench.model.evidence import Reach
from netbench.model.index import indexed
from netbench.model.run import Link, Run
from netbench.plan import pairs
from netbench.plan.cabling import candidates, find_untested_interfaces, infiniband_candidates, match
from netbench.plan.physical_ports import group_by_physical_port

from .builders import host, nic, trial


def rack(count, gigabits=100):
    """Returns `count` hosts on one switch, each with an unused second NIC."""
    return [
        host(
            f"node{n:04}",
            nic("eth0", f"10.0.{n // 250}.{n % 250 + 1}/16", gigabits=gigabits),
            nic("eth1", gigabits=None, carrier=False),
            kernel="6.1",
        )
        for n in range(count)
    ]


def cabling(hosts, choice=None):
    """Returns the links and physical port pairs, assuming that NICs in one subnet are connected."""
    proposed = candidates(pairs.choose(hosts, choice), [])
    links = [
        candidate.path
        for candidate in match(candidate for candidate in proposed if candidate.on_shared_subnet)
    ]
    infiniband = sorted(
        infiniband_candidates(pairs.choose(hosts, choice), []),
        key=lambda candidate: candidate.preference,
    )
    links += [candidate.path for candidate in match(infiniband)]
    return links, group_by_physical_port(
        {machine.name: machine for machine in hosts}, [], links, set(links)
    )


def verified(hosts, share=lambda link: 1.0, transport="tcp", kind="verify"):
    """Returns a judged run, in which each direction reaches `share(link)` of its ceiling."""
    run = Run(kind=kind, status="complete", started="2026-01-01T00:00:00+00:00", hosts=hosts)
    links, ports = cabling(hosts)
    run.untested = find_untested_interfaces(hosts, [], links)
    run.reachability = [
        Reach(
            sender=direction.hosts[0],
            receiver=direction.hosts[1],
            interfaces=direction.interfaces,
            addresses=direction.addresses,
            routed_by=direction.ends[0].interface,
            rdma=(transport == "rdma" and (kind == "verify" or has_devices(run, direction)))
            or None,
            rdma_only=direction.rdma_only,
        )
        for link in links
        for direction in (link, link.reversed())
    ]
    ceiling = rdma_ceiling if transport == "rdma" else tcp_ceiling
    directions = (
        [direction for port in ports for direction in (port, port.reversed())]
        if kind == "verify"
        else []
    )
    ceilings = [
        ceiling(list(map(run.host, direction.hosts)), direction, []) for direction in directions
    ]
    for direction, limit in zip(directions, ceilings, strict=True):
        sender, receiver = direction.hosts
        link = Link(
            sender=sender, receiver=receiver, interfaces=direction.interfaces, ceiling=limit
        )
        link.transport = transport
        link.trials = [trial(share(link) * (limit.bits_per_s / 1e9 if limit else 1))]
        link.trials.append(replace(link.trials[0], both_ways=True))
        link_verdicts.judge(link, run.pass_mark)
        run.links.append(link)
    if kind == "doctor":
        return advised(run)
    run.findings = registry.diagnose(run)
    return run


def has_devices(run, direction):
    return all(nic.rdma for _, nic in direction.nics(map(run.host, direction.hosts)))


def advised(run):
    """Recomputes the settings, launch commands and findings of `doctor`, and returns the run."""
    if links := Networks(indexed(run)).recommended:
        job = LaunchSpec(run.hosts, links, fastest_ring(indexed(run)))
        run.settings, run.launch = settings(job), launch_lines(job, LAUNCHERS)
    run.predictions = prediction.predict(indexed(run))
    run.findings = registry.diagnose(run)
    return run


def alarms(run):
    """Returns (code, host) for each error and warning."""
    return [(finding.code, finding.host) for finding in run.findings if finding.severity != "note"]
