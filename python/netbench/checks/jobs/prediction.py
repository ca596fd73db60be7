"""Predicts how a job would run, by checking each library's choice against the working links."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from ...model.catalogue import Library
from ...model.index import IndexedRun
from ...model.inventory import Host, Interface
from ...model.jobs import Backend, InterfaceSelection, PredictedResult, Prediction
from ...model.topology import JobLinks, Path
from ...plan import open_mpi
from ...plan.steering import MIN_NCCL_FOR_RING
from ..ceilings import assured_rate, line_rate
from . import choices
from .choices import Choice
from .links import Networks

# UCX stripes a message over at most this many rails.
MAX_UCX_RAILS = 2
# The setting with which NCCL connects different rails even if it need not.
ANY_RAIL = "NCCL_CROSS_NIC=1"


def predict(run: IndexedRun) -> list[Prediction]:
    """Returns a prediction for each backend and host, if there are several hosts."""
    links = run.derived(Networks).recommended if run.hosts[1:] else None
    if not links:
        return []
    has_mac = any(host.is_mac for host in run.hosts)
    backends = [backend for backend in Backend if backend != Backend.NCCL or not has_mac]
    return [
        prediction
        for backend in backends
        for prediction in _Predictor(run, links, backend).predictions()
    ]


def worst(predictions: Iterable[Prediction]) -> Prediction:
    """Returns the worst prediction, since one host is enough to slow down or stop a job."""
    return min(predictions, key=lambda prediction: prediction.outlook.rank)


def is_in_use(run: IndexedRun, prediction: Prediction) -> bool:
    """Returns whether the library seems to be in use: it is installed, or has a setting.

    For MPI, mpirun alone is not enough, since many packages install one as a dependency.
    """
    is_used = prediction.installed and (
        prediction.library != Backend.MPI or bool(run.host(prediction.host).mpi)
    )
    return is_used or bool(prediction.setting)


def pairs_across_rails(run: IndexedRun) -> tuple[list[Path], str | None]:
    """Returns the devices on different rails that NCCL would connect with the current settings.

    Also returns the setting that causes it, if the cables alone do not.
    """
    rails = run.derived(Networks).rails
    chosen = [(host, choices.nccl(host, host.job_variables)) for host in run.hosts]
    if any(choice.by != "rdma" for _, choice in chosen):
        return [], None
    ports = [(host.name, nic.name) for host, choice in chosen for nic in choice.interfaces]
    if rails.are_complete(ports) and all(_picks_by_subnet(*each) for each in chosen):
        return [], None
    if crossed := rails.crossed(ports):
        return crossed, next((choice.setting for _, choice in chosen if choice.setting), None)
    if any(host.job_variables.get("NCCL_CROSS_NIC") == "1" for host in run.hosts):
        return rails.across_cables(ports), ANY_RAIL
    return [], None


def _routes_by_subnet(host: Host) -> bool:
    is_set = host.job_variables.get("NCCL_IB_SUBNET_AWARE_ROUTING", "0") != "0"
    return is_set and not host.nccl_predates(*MIN_NCCL_FOR_RING)


def _picks_by_subnet(host: Host, choice: Choice) -> bool:
    """Returns whether NCCL would find the device on its peer's rail by comparing subnets."""
    nics = choice.interfaces
    subnets = [address.network for nic in nics for address in nic.configured_ips]
    # NCCL merges the ports of one NIC, and pairs those by position whatever their subnets.
    pcie_links = [nic.pcie.link for nic in nics if nic.pcie]
    merges = host.job_variables.get("NCCL_IB_MERGE_NICS") != "0"
    return (
        _routes_by_subnet(host)
        and all(nic.rdma and nic.rdma.link_layer == "ethernet" for nic in nics)
        and len(set(subnets)) == len(subnets)
        and not (merges and len(set(pcie_links)) < len(pcie_links))
    )


def is_installed(host: Host, backend: Backend) -> bool:
    """Returns whether the host seems to have the backend.

    A GPU or torchrun also counts, since the job may use another Python or a container.
    """
    if backend == Backend.MPI:
        return bool(host.job_mpi)
    if backend == Backend.NCCL:
        return Library.NCCL in host.libraries or host.has_gpu
    return Library.TORCH in host.libraries or "torchrun" in host.launchers.commands


class _Predictor:
    """Makes the predictions for one backend."""

    def __init__(self, run: IndexedRun, links: JobLinks, backend: Backend) -> None:
        self._run, self._links, self._backend = run, links, backend
        self._networks = networks = run.derived(Networks)
        self._has_plugin = all(host.nccl_plugin for host in run.hosts)
        self._ip_endpoints = _endpoints(networks.by_ip)
        self._rdma_endpoints = _endpoints([*networks.by_rdma, *networks.ring])
        mesh = networks.partial_mesh
        self._mesh_endpoints = _endpoints(mesh.links if mesh else [])
        pairs = run.derived(pairs_across_rails)[0] if backend == Backend.NCCL else []
        self._mispaired = _endpoints(networks.rails.unconnected(pairs))
        self._hosts_per_ip: Counter[object] = Counter()
        self._hosts_per_subnet: Counter[object] = Counter()
        for host in run.hosts:
            addresses = [ip for nic in host.interfaces if nic.up for ip in nic.configured_ips]
            self._hosts_per_ip.update({address.ip for address in addresses})
            self._hosts_per_subnet.update({address.network for address in addresses})

    def predictions(self) -> Iterator[Prediction]:
        hosts = self._run.hosts
        chosen = [self._choice(host) for host in hosts]
        is_mixed = {"tcp", "rdma"} <= {choice.by for choice in chosen if not choice.fault}
        for host_index, (host, choice) in enumerate(zip(hosts, chosen, strict=True)):
            best = self._best(host_index)
            interfaces = self._data_interfaces(host, choice)
            result, at_fault = self._predict_result(host, choice, interfaces, best)
            # UCX negotiates a transport with each peer, but NCCL does not.
            if (
                is_mixed
                and self._backend == Backend.NCCL
                and choice.by == "tcp"
                and not choice.fault
            ):
                result, at_fault = PredictedResult.MIXED, None
            bootstrap_fails = (
                at_fault is not None and at_fault is choice.setup and choice.by != "tcp"
            )
            yield Prediction(
                library=self._backend,
                host=host.name,
                installed=is_installed(host, self._backend),
                takes=InterfaceSelection(
                    tuple(interface.name for interface in interfaces), choice.by
                ),
                best=best,
                setup=choice.setup.name if choice.setup else None,
                setting=choices.socket_setting(host) if bootstrap_fails else choice.setting,
                outlook=result,
                at_fault=at_fault.name if at_fault else None,
            )

    def _choice(self, host: Host) -> Choice:
        if self._backend == Backend.MPI:
            return choices.mpi(host, choices.mpi_variables(host, self._run.hosts[0]))
        choose = choices.nccl if self._backend == Backend.NCCL else choices.gloo
        return choose(host, host.job_variables)

    def _best(self, host_index: int) -> InterfaceSelection:
        """Returns the interfaces and protocol that this backend should use on one host."""
        links, mpi = self._links, self._run.hosts[0].launchers.mpi
        is_ucx = bool(mpi and not mpi.is_open_mpi and "ucx" in mpi.layers and not links.is_ring)
        by_rdma = {
            Backend.NCCL: True,
            Backend.GLOO: False,
            Backend.MPI: is_ucx or (bool(links.rdma) and self._run.derived(_uses_ucx)),
        }[self._backend]
        if links.rdma and by_rdma:
            return InterfaceSelection(
                tuple(rail.ends[host_index].interface for rail in links.rdma), "rdma"
            )
        if self._backend == Backend.NCCL and not links.must_disable_rdma and self._has_plugin:
            return InterfaceSelection(by="plugin")
        paths = links.sockets[:1] if self._backend == Backend.GLOO else links.sockets
        return InterfaceSelection(tuple(path.ends[host_index].interface for path in paths))

    def _data_interfaces(self, host: Host, choice: Choice) -> Sequence[Interface]:
        """Returns the selected interfaces that would really carry data."""
        if choice.by == "rdma":
            # When interfaces share an RDMA device, report the one on which RDMA worked.
            ranked = sorted(
                choice.interfaces, key=lambda nic: (host.name, nic.name) in self._rdma_endpoints
            )
            names = {
                (nic.rdma.device, nic.rdma.port): nic.name for nic in ranked if nic.rdma
            }.values()
            return [nic for nic in choice.interfaces if nic.name in names]
        if not choice.skips_unshared:
            return choice.interfaces
        linked = self._run.linked_interfaces(host)
        shared = [nic for nic in choice.interfaces if nic in linked or self._shares_subnet(nic)]
        return shared or choice.interfaces

    def _predict_result(
        self, host: Host, choice: Choice, interfaces: Sequence[Interface], best: InterfaceSelection
    ) -> tuple[PredictedResult, Interface | None]:
        """Returns the predicted result on one host, and the interface at fault if there is one."""
        if choice.fault:
            return choice.fault, None
        tcp_interfaces = [
            *filter(None, [choice.setup]),
            *(interfaces if choice.by == "tcp" else ()),
        ]
        for interface in tcp_interfaces:
            if problem := self._tcp_problem(host, interface):
                return problem, interface
        if choice.by == "plugin":
            return PredictedResult.UNKNOWN, None
        if choice.by == "rdma":
            ports = {(host.name, interface.name): interface for interface in interfaces}
            if self._backend == Backend.NCCL and ports.keys() & self._mesh_endpoints:
                # Some owners keep NCCL to its neighbours, which depends on the order of the ranks.
                is_ring_only = host.job_variables.get("NCCL_ALGO", "").lower() == "ring"
                may_work = is_ring_only and _routes_by_subnet(host)
                return PredictedResult.UNKNOWN if may_work else PredictedResult.RING, None
            for interface in interfaces:
                if self._lacks_rdma(host, interface):
                    return PredictedResult.UNREACHABLE, interface
            if mispaired := [nic for port, nic in ports.items() if port in self._mispaired]:
                return PredictedResult.CROSSED, mispaired[0]
            if self._networks.ring and self._backend == Backend.NCCL:
                supports_ring = _routes_by_subnet(host) and self._links.is_ring
                return PredictedResult.BEST if supports_ring else PredictedResult.RING, None
        return self._compare_speed(host, choice, interfaces, best), None

    def _lacks_rdma(self, host: Host, interface: Interface) -> bool:
        """Returns whether RDMA is unusable on the interface. One that --iface omits may work."""
        if (host.name, interface.name) in self._rdma_endpoints:
            return False
        probes = [
            reach
            for reach in self._run.reaches_from[host.name]
            if (host.name, interface.name) in reach.ports
        ]
        if not probes:
            return "iface" not in self._run.options
        peers_have_rdma = all(nic.rdma for reach in probes for _, nic in self._run.ends(reach))
        return not peers_have_rdma or any(reach.error or reach.rdma is not None for reach in probes)

    def _tcp_problem(self, host: Host, interface: Interface) -> PredictedResult | None:
        """Returns why TCP over this interface would fail, or None if it should work."""
        if (host.name, interface.name) in self._ip_endpoints:
            return None
        if interface.kind == "loopback":
            return PredictedResult.LOOPBACK
        if any(self._hosts_per_ip[address.ip] > 1 for address in interface.configured_ips):
            return PredictedResult.DUPLICATE
        # Wi-Fi, VPNs and interfaces excluded by --iface are not probed, so they may still work.
        route = host.network.default_route
        may_work = self._shares_subnet(interface) or interface.kind == "tunnel"
        may_work = may_work or bool(route and route.interface == interface.name)
        was_probed = interface in self._run.linked_interfaces(host)
        return (
            None
            if may_work and interface.carrier and not was_probed
            else PredictedResult.UNREACHABLE
        )

    def _shares_subnet(self, interface: Interface) -> bool:
        """Returns whether every host has an address in one of the interface's subnets."""
        return any(
            self._hosts_per_subnet[address.network] == len(self._run.hosts)
            for address in interface.configured_ips
        )

    def _compare_speed(
        self, host: Host, choice: Choice, interfaces: Sequence[Interface], best: InterfaceSelection
    ) -> PredictedResult:
        """Returns how the speed of a working choice compares with that of the best one."""
        if choice.by == "tcp" and best.by != "tcp":
            return PredictedResult.SLOWER
        if not best.interfaces:
            return PredictedResult.UNKNOWN
        best_rate = assured_rate(host, host.interface(best.interfaces[0]))

        def is_slow(nic: Interface) -> bool:
            if nic.name in best.interfaces:
                return False
            return nic.kind in ("wifi", "tunnel") or 0 < (line_rate(host, nic) or 0) < best_rate

        fast = [nic for nic in interfaces if not is_slow(nic)]
        max_rails = {
            Backend.NCCL: len(best.interfaces),
            Backend.GLOO: 1,
            Backend.MPI: MAX_UCX_RAILS,
        }
        expected_rails = (
            min(max_rails[self._backend], len(best.interfaces)) if choice.by == best.by else 1
        )
        if len(fast) < expected_rails:
            return PredictedResult.SLOWER
        if len(fast) < len(interfaces):
            return PredictedResult.PARTLY_SLOWER
        is_known = all(nic.name in best.interfaces or line_rate(host, nic) for nic in interfaces)
        return PredictedResult.BEST if is_known else PredictedResult.UNKNOWN


def _uses_ucx(run: IndexedRun) -> bool:
    links = run.derived(Networks).for_job
    return bool(links and open_mpi.uses_ucx(links, run.hosts))


def _endpoints(paths: Sequence[Path]) -> set[tuple[str, str]]:
    """Returns the (host, interface) pairs at the ends of the paths."""
    return {end for path in paths for end in path.ports}
