"""The steps of `doctor` on the hosts: inspect them, probe their links, and recommend settings."""

from ...checks import labels
from ...checks.jobs import host_ring, prediction
from ...checks.jobs.launch.spec import LaunchSpec, settings
from ...checks.jobs.launch.table import LAUNCHERS, launch_lines, launchers, missing_lines
from ...checks.jobs.links import Networks
from ...cluster.cluster import Cluster
from ...measure.discovery import libraries, login_checks, name_lookups
from ...model.catalogue import Library
from ...model.index import indexed
from ...model.targets import SSH
from ...progress import Progress
from ...steps import discovery, library_search
from ...steps.recording import Recording
from . import extra_checks, gpu_checks, job_trials, job_view, ssh_checks
from .options import DoctorOptions


def run(recording: Recording[DoctorOptions], progress: Progress) -> None:
    options, record = recording.options, recording.run
    record.ssh_tried = []
    progress.begin("starting the agents")
    with Cluster.start(options, progress) as cluster:
        discovery.record_hosts(recording, cluster)
        progress.begin("inspecting the hosts")
        record.not_checked += extra_checks.read_limits(cluster)
        record.not_checked += login_checks.inspect_sessions(cluster, progress)
        for host in cluster.hosts if options.shell_init else ():
            # --shell-init stands for what the user types after login, so the variables that the
            # agent was started with override those of the interactive shell.
            kept = host.prompt_variables.keys() - host.variables.keys()
            host.prompt_variables = {name: host.prompt_variables[name] for name in kept}
            # Nobody can type it before a line that enters a container, so the line sets them.
            host.prompt_variables |= host.variables if host.container else {}
        record.not_checked += libraries.try_cma(cluster)
        libraries.probe(cluster, list(Library), True, options.nccl)
        library_search.run(recording, cluster, progress)
        gpu_checks.run(recording, cluster, progress)
        if len(cluster.hosts) < 2:
            if (options.try_jobs and not record.gpu_checks) or options.launchers:
                recording.problem("A job needs two hosts: name them with --hosts.")
            name_lookups.begin(cluster, [])
            discovery.conclude(recording, cluster)
            return
        if cluster.local and not cluster.is_nested:
            record.not_checked.append(
                f"the environment of an ssh command on {cluster.local}: it is this machine"
            )
        record.not_checked += libraries.find_launchers(cluster)
        topology = discovery.find_links(recording, cluster, progress)
        extra_checks.try_default_addresses(cluster, topology.reachability)
        extra_checks.try_own_addresses(cluster, topology.reachability)
        extra_checks.try_across_rails(cluster, record, progress)
        # The predictions need the addresses of the hostnames. `conclude` reports any failure.
        name_lookups.finish(cluster)
        extra_checks.try_named_addresses(cluster, topology.reachability)
        _recommend(recording, cluster, progress)
        if options.launcher == SSH:
            ssh_checks.run(recording, cluster, progress)
        else:
            record.not_checked.append("ssh between the hosts: they are not reached by ssh")
        discovery.conclude(recording, cluster)


def _recommend(recording: Recording[DoctorOptions], cluster: Cluster, progress: Progress) -> None:
    """Records the launch lines and what each backend uses now, and runs the jobs of `--try`."""
    options, record = recording.options, recording.run
    indexed_run = indexed(record)
    networks = indexed_run.derived(Networks)
    links, ring, without_speed = networks.recommended, None, networks.without_speed
    on_ring = [name for name in options.launchers if LAUNCHERS[name].uses_ring]
    if on_ring:
        ring = indexed_run.derived(host_ring.fastest_ring)
        without_speed += host_ring.possibly_faster_cables(indexed_run)
    if on_ring and not ring:
        recording.problem(
            f"There is no launch line for {', '.join(on_ring)}: it needs a ring of working IPv4 "
            "links, from each host to the next and from the last to the first."
        )
    withheld = job_view.why_not_recommended(indexed_run)
    if withheld and ring and networks.faster_without_address(ring):
        ring = None
        recording.problem(withheld)
    if not links and (options.try_jobs or len(options.launchers) > len(on_ring)):
        other = "other " if ring else ""
        recording.problem(
            withheld
            or f"There is no {other}launch line: no working IP network joins all the hosts."
        )
    record.not_checked += [
        f"whether {labels.interface_names(path.hosts, path.interfaces)} is faster, since its "
        "speed is unknown: choose it with --iface, or give its rate with --expect"
        for path in without_speed
    ]
    job = LaunchSpec(record.hosts, links, ring)
    record.launch = launch_lines(job, options.launchers)
    record.no_launch = missing_lines(job, options.launchers)
    for name, reason in record.no_launch.items():
        if {*launchers(options.launchers)[name].names} & {*options.launchers}:
            recording.problem(f"There is no launch line for {name}: {reason}")
    if not links:
        return
    record.settings, record.predictions = settings(job), prediction.predict(indexed_run)
    if options.try_jobs:
        recording.save()
        job_trials.run(recording, cluster, links, progress)
