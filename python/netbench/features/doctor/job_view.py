"""The job sections of `doctor`: the links that each backend would use, and launch commands."""

from collections.abc import Iterator

from ...checks import labels, shell_syntax
from ...checks.jobs.launch.table import launchers
from ...checks.jobs.links import Networks
from ...checks.jobs.prediction import worst
from ...grouping import grouped
from ...model.index import IndexedRun
from ...model.jobs import JobTrial, PredictedResult, Prediction
from ...model.run import Run
from .view import Table

FAILURE_LABELS = {
    PredictedResult.NO_MATCH: "fails: a setting matches no interface",
    PredictedResult.CONFLICT: "fails: conflicting settings",
    PredictedResult.NO_TRANSPORT: "fails: no usable transport",
    PredictedResult.MIXED: "hangs: RDMA on only some hosts",
    PredictedResult.LOOPBACK: "fails on loopback",
    PredictedResult.DUPLICATE: "may hang on {}",
    PredictedResult.RING: "fails without a switch",
    PredictedResult.CROSSED: "may hang: rails are crossed",
    PredictedResult.UNREACHABLE: "may hang on {}",
}


def prediction_table(run: IndexedRun) -> Table:
    """Returns a row for each backend: what its worst host uses now, and what it should use."""

    def row(predictions: list[Prediction]) -> list[str]:
        prediction = worst(predictions)
        host = run.host(prediction.host)
        uses_now = labels.way(host, prediction.takes) or "unknown"
        if prediction.outlook.fails:
            uses_now = FAILURE_LABELS[prediction.outlook].format(prediction.at_fault)
        elif prediction.outlook == PredictedResult.PARTLY_SLOWER:
            uses_now = f"any of {uses_now}"
        same_interfaces = set(prediction.takes.interfaces) == set(prediction.best.interfaces)
        is_best = prediction.outlook == PredictedResult.BEST and same_interfaces
        is_installed = any(other.installed for other in predictions)
        hosts_differ = any(other.outlook != prediction.outlook for other in predictions)
        return [
            prediction.library.label + ("" if is_installed else " (not found)"),
            f"{uses_now}, on {prediction.host}" if hosts_differ else uses_now,
            "the same" if is_best else labels.way(host, prediction.best),
        ]

    by_backend = grouped((prediction.library, prediction) for prediction in run.predictions)
    rows = map(row, by_backend.values())
    return [["Backend", "Uses now", "Recommended"], *rows] if run.predictions else []


def trial_table(run: Run) -> Table:
    """Returns a row for each backend that `--try` ran."""

    def cell(trials: list[JobTrial], advised: bool) -> str:
        return next((labels.trial(t) for t in trials if t.advised == advised), "not tried")

    rows = [
        [library.label, cell(trials, advised=False), cell(trials, advised=True)]
        for library, trials in grouped((trial.library, trial) for trial in run.job_trials).items()
    ]
    headings = ["Allreduce bus bandwidth", "Current settings", "Recommended settings"]
    return [headings, *rows] if rows else []


def why_not_recommended(run: IndexedRun) -> str:
    """Returns why the network that joins the hosts gets no launch lines, or "" if it gets them."""
    networks = run.derived(Networks)
    if not (networks.for_job and (nics := networks.awaiting_addresses)):
        return ""
    names = labels.host_list(list(dict.fromkeys(nic.interface.name for nic in nics)))
    hosts = labels.host_list(sorted({nic.host.name for nic in nics}, key=run.positions.__getitem__))
    slow = networks.for_job.rails[0]
    slow_names = labels.interface_names(slow.hosts, slow.interfaces)
    return (
        f"No settings or launch lines were made: they would keep jobs on {slow_names}, and every "
        f"host has a faster NIC with a cable. An IP address is missing from {names} on {hosts}. "
        f"To use {slow_names} all the same, name it with --iface."
    )


def launch_script(run: IndexedRun) -> Iterator[str]:
    """Yields the commands of the launchers that `--for` names, or else of the installed ones."""
    requested = set(str(run.options.get("for", "")).lower().replace(",", " ").split())
    installed = {name for host in run.hosts for name in host.launchers.commands}
    shown = {
        name: launcher
        for name, launcher in launchers(run.launch).items()
        if (requested & set(launcher.names) if requested else installed >= set(launcher.programs))
    }
    if shown.keys() & run.launch.keys() - {"docker"}:
        yield from (f"# {note}" for note in _container_notes(run))
    for name, launcher in shown.items():
        if name in run.launch:
            yield from (f"# {note}" for note in launcher.notes)
        # One that was asked for is among the run's problems.
        elif name in run.no_launch and not requested:
            yield f"# There is no launch line for {name}: {run.no_launch[name]}"
        for host, line in run.launch.get(name, {}).items():
            other = launcher.on_other_hosts if host != run.hosts[0].name else None
            yield f"# {name}, on {host}: {other or launcher.instruction}"
            yield line


def _container_notes(run: Run) -> Iterator[str]:
    if not (container := run.hosts[0].container):
        return
    yield "Paste these on the hosts themselves, with paths as the container sees them."
    if container.temporary:
        yield "Each starts a new container. To give it a host's files, add -v after each 'run'."


def settings_caveat(run: IndexedRun) -> str:
    """Returns the note that is printed with the environment variables."""
    caveat = "torchrun ignores MASTER_ADDR: give it --master-addr."
    if container := run.hosts[0].container:
        how = "Pass them" if container.temporary else "Put them in its ~/.bashrc, or pass them"
        caveat = (
            f"These are for the container, which does not inherit the host's variables. {how} "
            f"with -e. {caveat}"
        )
    hint = "" if any(launch_script(run)) else " No launcher was found; --for names one."
    return caveat + hint


def settings_script(run: Run) -> Iterator[str]:
    """Yields `export` lines for each host's shell. Hosts with identical lines are grouped."""
    syntaxes = {host.name: shell_syntax.for_job(host) for host in run.hosts}
    where = "in the container on" if run.hosts[0].container else "on"

    def lines(host: str) -> tuple[str, ...]:
        syntax = syntaxes.get(host, shell_syntax.SH)
        return tuple(syntax.export(name, value) for name, value in run.settings[host].items())

    for shared, hosts in grouped((lines(host), host) for host in run.settings).items():
        yield f"# {where} {', '.join(hosts)}"
        yield from shared
