"""Chooses the links for a job, once for all hosts, since ranks that choose differently hang."""

import itertools
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

from ...grouping import grouped
from ...model.evidence import Reach
from ...model.index import IndexedRun
from ...model.topology import End, JobLinks, Path
from ...plan.gpus import nearest_nics
from ...plan.networks import by_network, spanning_path
from ...plan.steering import MIN_NCCL_FOR_RING
from .. import thunderbolt
from ..bursts import failure_summary
from ..ceilings import assured_rate, line_rate
from ..containers import hides_rdma
from ..failed_connections import is_blackhole
from ..topology import HostNic, Layout
from .rails import Rails, ports_of


class PartialMesh(NamedTuple):
    """Links that are faster than any network of all the hosts, and leave some pairs unconnected."""

    links: list[Path]
    uncabled: list[tuple[str, str]]


class Networks:
    """The networks that connect all of a run's hosts, classified by whether IP and RDMA work."""

    def __init__(self, run: IndexedRun) -> None:
        self._run, self._host_names = run, [host.name for host in run.hosts]
        self._probes_by_link = grouped((self._link_of(reach), reach) for reach in run.reachability)
        networks = (
            (spanning_path(members, self._host_names), members)
            for members in by_network(list(self._probes_by_link))
        )
        self._probes_by_network = {
            network: [reach for link in links for reach in self._probes_by_link[link]]
            for network, links in networks
            if len(network.ends) == len(self._host_names)
        }

    @cached_property
    def by_ip(self) -> list[Path]:
        """The networks on which IP works between all hosts."""
        working = self._networks_where(self._carries_ip)
        # Neither MPI nor Gloo can use a link-local IPv6 address.
        return [
            network
            for network in working
            if not any(end.address.startswith("fe80:") for end in network.ends)
        ]

    @cached_property
    def routed_links(self) -> list[Path]:
        """The links between two hosts that work for a socket that is not bound to an interface."""
        return [
            link
            for link, probes in self._probes_by_link.items()
            if all(self._carries_ip(reach) and reach.is_routed for reach in probes)
        ]

    @cached_property
    def by_rdma(self) -> list[Path]:
        """The networks on which RDMA works between all hosts."""
        return self._networks_where(self._carries_rdma)

    @cached_property
    def rails(self) -> Rails:
        return Rails(self._run, self.by_rdma)

    @cached_property
    def partial_mesh(self) -> PartialMesh | None:
        """The fast links, if every host has one but they form a ring, chain or star of cables."""
        job = self.for_job
        job_speed = self.speed(job.rails) if job else 0
        is_on_wifi = job and self._run.port(*job.rails[0].ports[0])[1].kind == "wifi"
        # `--pairs ring` leaves cables untested, and a link of unknown speed may be the fastest.
        skips_pairs = self._run.options.get("pairs") == "ring" and len(self._host_names) > 3
        if skips_pairs or (job and not job_speed and not is_on_wifi):
            return None
        # A link that fails still counts as cabled, since it has a finding of its own.
        fast = [link for link in self._probes_by_link if self.speed([link]) > job_speed]
        networks = grouped(
            (host, number)
            for number, links in enumerate(by_network(fast))
            for host in {host for link in links for host in link.hosts}
        )
        if len(networks) < len(self._host_names):
            return None
        uncabled = [
            (first, second)
            for first, second in itertools.combinations(self._host_names, 2)
            if set(networks[first]).isdisjoint(networks[second])
        ]
        return PartialMesh(fast, uncabled) if uncabled else None

    @cached_property
    def ring(self) -> list[Path]:
        """The RoCE cables that join every pair of hosts without a switch, as with three DGX Sparks.

        It is empty if there are none, or if a switched RDMA network is at least as fast.
        """
        working = [
            link
            for link, probes in self._probes_by_link.items()
            if all(map(self._carries_rdma, probes))
        ]
        cables = self.fastest([links[0] for links in by_network(working) if len(links) == 1])
        by_pair = grouped((frozenset(cable.hosts), cable) for cable in cables)
        pairs = itertools.combinations(self._host_names, 2)
        cables_per_pair = {len(by_pair.get(frozenset(pair), ())) for pair in pairs}
        is_roce = all(
            self._link_layer(cable) == "ethernet" and not cable.is_ipv6 for cable in cables
        )
        is_ring = len(self._host_names) > 2 and is_roce and len(cables_per_pair) == 1
        return cables if is_ring and self.speed(cables) > self.speed(self.fastest_rails) else []

    @cached_property
    def ring_has_subnets(self) -> bool:
        """Whether each cable has its own subnet, which NCCL needs to pick a neighbour's device."""
        subnets = [
            subnet
            for cable in self.ring
            for subnet in cable.subnets(list(map(self._run.host, cable.hosts)))
        ]
        return len(set(subnets)) == len(self.ring)

    @cached_property
    def for_job(self) -> JobLinks | None:
        """The links that a job should use, or None if no network connects all the hosts."""
        routed = [
            network
            for network in self.by_ip
            if all(reach.is_routed for reach in self._probes_by_network[network])
        ]
        sockets = self.fastest(routed) or self.fastest(self.by_ip)[:1]
        all_reachable = not any(map(failure_summary, self._run.reachability))
        if not sockets and (
            self.ring or self.fastest_rails or (all_reachable and self._probes_by_link)
        ):
            sockets = self._unprobed_networks[:1]
        if not sockets:
            return None
        # Links of unknown speed may be the same link under two names, so only one is used.
        sockets = [network for network in sockets if network.is_ipv6 == sockets[0].is_ipv6]
        sockets = sockets if self.speed(sockets) else sockets[:1]
        nccl_supports_ring = not any(
            host.nccl_predates(*MIN_NCCL_FOR_RING) for host in self._run.hosts
        )
        if self.ring and self.ring_has_subnets and nccl_supports_ring:
            ends = grouped((end.host, end) for cable in self.ring for end in cable.ends)
            rails_by_position = zip(*(ends[host] for host in self._host_names), strict=True)
            return JobLinks(tuple(sockets[:1]), tuple(map(Path, rails_by_position)), is_ring=True)
        rails = self.rails.usable(self.fastest_rails)
        if rails and self.speed(rails) * len(rails) >= self.speed(sockets):
            is_isolated = bool(self.rails.unconnected(self.rails.across_cables(ports_of(rails))))
            return JobLinks(tuple(sockets[:1]), tuple(rails), has_isolated_rails=is_isolated)
        return JobLinks(tuple(sockets), must_disable_rdma=self._has_unusable_rdma)

    @cached_property
    def recommended(self) -> JobLinks | None:
        """`for_job`, unless a faster network lacks only its IP addresses."""
        return None if self.awaiting_addresses else self.for_job

    @cached_property
    def awaiting_addresses(self) -> list[HostNic]:
        """The NICs that would give a job faster links than `for_job`, if they had IP addresses."""
        return self.faster_without_address(self.for_job) if self.for_job else []

    def faster_without_address(self, links: JobLinks) -> list[HostNic]:
        """Returns the NICs that need only an IP address to be a better choice than `links`."""
        layout, speed = self._run.derived(Layout), self.speed(links.rails) * len(links.rails)
        ports = [HostNic(*self._run.port(*port)) for port in ports_of(links.rails)]
        is_users_choice = "iface" in self._run.options and all(map(layout.is_named, ports))
        # A link of unknown speed may be the fastest, unless it is Wi-Fi.
        is_comparable = speed or any(port.interface.kind == "wifi" for port in ports)
        return layout.faster_without_address(speed) if is_comparable and not is_users_choice else []

    @property
    def _unprobed_networks(self) -> list[Path]:
        """The NIC subnets that all hosts are on but that were not probed, such as Wi-Fi."""
        probed = {interface for reach in self._run.reachability for interface in reach.ports}
        ends = grouped(
            (address.network, End(host.name, interface.name, str(address.ip)))
            for host in self._run.hosts
            for interface in host.interfaces
            if interface.carrier and (interface.kind == "wifi" or host.nics_under(interface))
            for address in interface.configured_ips
            if address.version == 4 and (host.name, interface.name) not in probed
        )
        networks = (Path(tuple(members)) for members in ends.values())
        return [
            network
            for network in networks
            if network.hosts == self._host_names
            and len({*network.addresses.values()}) == len(network.ends)
        ]

    @cached_property
    def fastest_rails(self) -> list[Path]:
        """The RDMA rails of one speed and link layer with the most total bandwidth.

        Rails next to the GPUs are preferred. InfiniBand and RoCE cannot be mixed in one job.
        """
        rails, hosts = self.by_rdma, self._run.hosts
        near_gpus = {
            (host.name, nic.name)
            for index, host in enumerate(hosts)
            for nic in nearest_nics(
                host, [host.interface(rail.ends[index].interface) for rail in rails]
            )
        }
        rails = [rail for rail in rails if near_gpus.issuperset(rail.ports)] or rails
        groups = grouped(((self._link_layer(rail), self.speed([rail])), rail) for rail in rails)
        return max(groups.values(), key=lambda group: self.speed(group) * len(group), default=[])

    @property
    def without_speed(self) -> list[Path]:
        """The IP networks that were not chosen only because their real speed is unknown."""
        chosen = self.for_job
        if not chosen or chosen.rdma:
            return []
        others = [path for path in self.by_ip if path not in chosen.sockets]
        return self.possibly_faster(others, self.speed(chosen.sockets))

    def possibly_faster(self, paths: Sequence[Path], chosen_speed: float) -> list[Path]:
        """Returns the paths whose real speed is unknown, and may be above a known speed."""

        def may_be_faster(end: End) -> bool:
            host, interface = self._run.port(*end.port)
            if thunderbolt.carries(host, interface) and not self._stated_rate(end):
                return (line_rate(host, interface) or thunderbolt.MAX_BITS_PER_S) > chosen_speed
            return not self._rate(end)

        return [path for path in paths if chosen_speed and any(map(may_be_faster, path.ends))]

    @property
    def _has_unusable_rdma(self) -> bool:
        """Whether there are active RDMA devices to avoid. An unprobed one counts as usable."""
        run = self._run
        unprobed = (reach for reach in run.reachability if reach.rdma is None and not reach.error)
        if any(all(nic.rdma for _, nic in run.ends(reach)) for reach in unprobed):
            return False
        # Disabling what a container hides would keep the job on TCP once that has been fixed.
        seen = (nic for host in run.hosts for nic in host.interfaces if not hides_rdma(host, nic))
        return any(nic.rdma and nic.rdma.active for nic in seen)

    def _link_of(self, reach: Reach) -> Path:
        ends = (
            End(host, reach.interface_of(host), reach.addresses[host])
            for host in self._run.in_order(reach)
        )
        return Path(tuple(ends), reach.rdma_only)

    def _networks_where(self, works: Callable[[Reach], bool]) -> list[Path]:
        return [
            network
            for network, reaches in self._probes_by_network.items()
            if all(map(works, reaches))
        ]

    def _carries_ip(self, reach: Reach) -> bool:
        return not (reach.rdma_only or failure_summary(reach) or is_blackhole(self._run, reach))

    def _carries_rdma(self, reach: Reach) -> bool:
        return bool(reach.rdma) and not is_blackhole(self._run, reach)

    def _link_layer(self, path: Path) -> str | None:
        rdma = self._run.port(*path.ends[0].port)[1].rdma
        return rdma.link_layer if rdma else None

    def speed(self, paths: Sequence[Path]) -> float:
        """Returns the line rate of the fastest path, or 0 if it is unknown."""
        return max((min(map(self._rate, path.ends)) for path in paths), default=0)

    def _rate(self, end: End) -> float:
        host, interface = self._run.port(*end.port)
        if thunderbolt.carries(host, interface):
            return self._stated_rate(end) or assured_rate(host, interface)
        return assured_rate(host, interface) or self._stated_rate(end)

    def _stated_rate(self, end: End) -> float:
        return self._run.expected.get(end.host, {}).get(end.interface, 0)

    def fastest(self, paths: Sequence[Path]) -> list[Path]:
        max_speed = self.speed(paths)
        return [path for path in paths if self.speed([path]) == max_speed]
