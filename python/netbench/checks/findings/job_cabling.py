"""Rules for cabling on which every link works, but a job across all the hosts cannot use them."""

from collections.abc import Iterator, Sequence

from ... import units
from ...model.index import IndexedRun
from ...model.jobs import Backend, PredictedResult
from ...model.run import Certainty
from ...model.topology import Path
from ...plan.steering import MIN_NCCL_FOR_RING
from .. import labels, thunderbolt
from ..jobs.host_ring import fastest_ring
from ..jobs.links import Networks
from ..jobs.prediction import ANY_RAIL, is_in_use, pairs_across_rails, predict
from ..jobs.rails import ports_of
from .entry import Diagnosis, Stage, finding, note, warning
from .wording import setting_advice


@finding(
    "crossed-cables",
    "Cable like positions together, or use a launch line",
    stage=Stage.JOB_SETTINGS,
    rank=3,
)
def crossed_cables(run: IndexedRun) -> Iterator[Diagnosis]:
    """NCCL would connect RDMA devices that do not reach each other, because the hosts' cables are
    in different orders or `NCCL_CROSS_NIC` is 1. An error if an RDMA test between them failed, and
    a note if the settings avoid it by leaving rails unused.
    """
    predictions = [each for each in run.derived(predict) if each.library == Backend.NCCL]
    has_worked = any(
        trial.library == Backend.NCCL and not (trial.advised or trial.fault)
        for trial in run.job_trials
    )
    if has_worked or not any(is_in_use(run, prediction) for prediction in predictions):
        return
    networks = run.derived(Networks)
    rails, fastest = networks.rails, networks.fastest_rails
    crossed = rails.unconnected(rails.crossed(ports_of(fastest)))
    certainty: Certainty = "suspected" if run.rails_connect is None else "proved"
    if any(prediction.outlook == PredictedResult.CROSSED for prediction in predictions):
        pairs, setting = run.derived(pairs_across_rails)
        pairs = rails.unconnected(pairs)
        host = run.host(pairs[0].hosts[1])
        cause = (
            f"With {setting}, NCCL" if setting else "NCCL pairs RDMA devices in PCI order, so it"
        )
        test = "An RDMA test across rails failed too. " if run.rails_connect is False else ""
        # NCCL_CROSS_NIC only allows NCCL to change rails, which it need not do.
        is_sure = setting != ANY_RAIL
        yield Diagnosis(
            severity="error" if is_sure and test else "warning",
            certainty=certainty if is_sure else "suspected",
            evidence=f"{cause} {'would' if is_sure else 'may'} connect {_describe(run, pairs)} "
            f"{test}A job then hangs, or fails with a timeout in ibv_modify_qp.",
            fix=_recabling(run, crossed) if crossed else setting_advice(run, host, setting),
        ).at(host, host.interface(pairs[0].ends[1].interface))
    elif crossed and all(0 < len(each.takes.interfaces) < len(fastest) for each in predictions):
        yield Diagnosis(
            severity="note",
            certainty=certainty,
            host=crossed[0].hosts[1],
            evidence="The current settings leave rails unused. With all of them, NCCL would "
            f"connect {_describe(run, crossed)}",
            fix=_recabling(run, crossed),
        )


def _describe(run: IndexedRun, pairs: Sequence[Path]) -> str:
    """Returns the words that follow "NCCL would connect", for pairs on different rails."""
    local, remote = pairs[0].ends
    peer = run.derived(Networks).rails.peer_on(remote.host, local)
    hosts = labels.all_host_names(list(dict.fromkeys(pair.hosts[1] for pair in pairs)))
    others = f" The same goes for {units.count(len(pairs) - 1, 'more device')}, on {hosts}."
    return (
        f"{local.interface} on {local.host} to {remote.interface} on {remote.host}, although it "
        f"is connected to {peer.interface} on {peer.host}.{others if pairs[1:] else ''}"
    )


def _recabling(run: IndexedRun, crossed: Sequence[Path]) -> str:
    networks = run.derived(Networks)
    local, remote = crossed[0].ends
    host, wanted = run.port(*remote.port)
    actual = host.interface(networks.rails.peer_on(remote.host, local).interface)
    is_roce = bool(wanted.rdma and wanted.rdma.link_layer == "ethernet")
    what = "cables and their IP addresses" if wanted.configured_ips else "cables"
    what = "IP addresses" if actual in host.twins_of(wanted) else what
    usable, fastest = networks.rails.usable(networks.fastest_rails), networks.fastest_rails
    fix = (
        f"On {labels.all_host_names(list(dict.fromkeys(pair.hosts[1] for pair in crossed)))}, put "
        f"the {what} in the same order as on {local.host}, so that {local.interface} on "
        f"{local.host} leads to {remote.interface} on {remote.host}. Until then, the launch lines "
        f"use {len(usable)} of the {len(fastest)} RDMA devices, which NCCL pairs correctly."
    )
    subnets = {subnet for rail in fastest for subnet in rail.subnets(run.hosts)}
    if is_roce and len(subnets) == len(fastest):
        fix += (
            f" NCCL {'.'.join(map(str, MIN_NCCL_FOR_RING))} and later can use them all as they "
            "are, with NCCL_IB_SUBNET_AWARE_ROUTING=1 and NCCL_IB_MERGE_NICS=0."
        )
    return fix


@finding("uncabled-pairs", "Connect the hosts through a switch", stage=Stage.JOB_SETTINGS, rank=3)
def uncabled_pairs(run: IndexedRun) -> Iterator[Diagnosis]:
    """The fastest links join only some pairs of hosts, as in a ring of four, a chain or a star, so
    a job on all the hosts must use a slower network. A note with `--for mlx` alone, if they form a
    ring.
    """
    networks = run.derived(Networks)
    if not (mesh := networks.partial_mesh):
        return
    listed = labels.between_pairs(mesh.uncabled)
    rate = kind = units.line_rate(networks.speed(mesh.links))
    switch = f"a {rate} switch"
    if all(thunderbolt.carries(*run.port(*port)) for port in ports_of(mesh.links)):
        rate, kind = f"{rate} or more", "Thunderbolt"
        switch = "an Ethernet switch of 10 Gb/s or more"
    ring = run.derived(fastest_ring) if "mlx" in run.launch else None
    is_ring_fast = ring and {end for path in ring.sockets for end in path.ends} <= {
        end for link in mesh.links for end in link.ends
    }
    if is_ring_fast and str(run.options.get("for", "")).lower() == "mlx":
        yield note(
            evidence=f"The {kind} links form a ring, which the MLX launch line follows. There is "
            f"none {listed}.",
            fix="MLX's ring backend needs nothing more. Other libraries may connect any two hosts, "
            f"and need {switch} to use links of this speed.",
        )
        return
    outcome = "No other network joins them all."
    if networks.awaiting_addresses:
        outcome = "Some of the fast interfaces have no IP address yet."
    elif networks.for_job:
        first = run.hosts[0]
        path = networks.for_job.rails[0]
        speed = networks.speed([path])
        outcome = (
            f"So the launch lines use {'RDMA' if networks.for_job.rdma else 'TCP'} over "
            f"{path.ends[0].interface} on {first.name}, "
            + (f"at {units.line_rate(speed)} instead of {rate}." if speed else f"far below {rate}.")
        )
    in_use = (prediction for prediction in run.derived(predict) if is_in_use(run, prediction))
    if any(prediction.outlook == PredictedResult.RING for prediction in in_use):
        outcome += " With the current settings, NCCL would try RDMA between those hosts, and fail."
    if is_ring_fast:
        outcome += " MLX connects only neighbours, so its line does use the fast links."
    yield warning(
        evidence=f"The {kind} links join only some of the hosts: there is none {listed}. A job "
        f"may connect any two of its hosts. {outcome}",
        fix=f"Connect all {len(run.hosts)} hosts to {switch}, or add the missing cables if "
        "the hosts have free ports. Until then, a job that runs only on hosts that are cabled to "
        f"each other, such as {' and '.join(mesh.links[0].hosts)}, can use the fast links.",
    )
