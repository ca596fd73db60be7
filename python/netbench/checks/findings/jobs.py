"""Rules for jobs that would fail or be slow with the current settings, or did in `doctor --try`."""

import re
from collections.abc import Iterator

from ... import units
from ...grouping import grouped
from ...model.index import IndexedRun
from ...model.jobs import Backend, JobTrial, PredictedResult, Prediction
from ...plan.steering import MIN_NCCL_FOR_RING
from .. import labels
from ..containers import hides_rdma
from ..jobs import choices
from ..jobs.links import Networks
from ..jobs.prediction import is_in_use, predict
from .entry import Diagnosis, Stage, error, finding, warning
from .fixes import Scope, command, in_job
from .wording import setting_advice

# A job with the current settings is slow below this share of its rate with the launch line.
MIN_SHARE_OF_RECOMMENDED_RATE = 0.75


def _predicted(run: IndexedRun, *results: PredictedResult) -> Iterator[tuple[Prediction, str]]:
    """Yields, for each backend in use with one of `results`, its first prediction and its hosts."""
    # A test job that succeeded cancels a predicted failure. It cancels a prediction of a slower
    # link only if it used the right link, or was slow and so gets a finding of its own.
    is_about_speed = PredictedResult.SLOWER in results
    overridden = {
        current.library
        for recommended, current in _trial_pairs(run)
        if not current.fault
        and (
            not is_about_speed
            or _used_same_path(run, recommended, current)
            or _is_slow(run, recommended, current)
        )
    }
    by_kind = grouped(
        ((prediction.library, prediction.outlook), prediction)
        for prediction in run.derived(predict)
        if prediction.outlook in results
        and is_in_use(run, prediction)
        and prediction.library not in overridden
    )
    for predictions in by_kind.values():
        yield predictions[0], labels.host_list([prediction.host for prediction in predictions])


def _subject(prediction: Prediction, hosts: str) -> str:
    """Returns the start of a message, such as "With NCCL_NET=IB, NCCL on a, b"."""
    return f"With {prediction.setting or 'nothing set'}, {prediction.library.label} on {hosts}"


def _trial_pairs(run: IndexedRun) -> Iterator[tuple[JobTrial, JobTrial]]:
    """Yields each backend's two test jobs: with the launch line, and with the current settings."""
    for trials in grouped((trial.library, trial) for trial in run.job_trials).values():
        if len(trials) > 1:
            yield trials[0], trials[1]


def _used_same_path(run: IndexedRun, recommended: JobTrial, current: JobTrial) -> bool:
    # Interface counters cannot tell TCP from RDMA, so that part comes from the predictions.
    return recommended.interfaces == current.interfaces and all(
        prediction.takes.by == prediction.best.by
        for prediction in run.derived(predict)
        if prediction.library == recommended.library
    )


def _is_slow(run: IndexedRun, recommended: JobTrial, current: JobTrial) -> bool:
    min_rate = MIN_SHARE_OF_RECOMMENDED_RATE * (recommended.bus_bits_per_s or 0)
    is_slower = 0 < (current.bus_bits_per_s or 0) < min_rate
    # Over the same path, a difference is only noise on the hosts.
    return is_slower and not _used_same_path(run, recommended, current)


def _slow_when_tried(run: IndexedRun) -> Iterator[Diagnosis]:
    for recommended, current in _trial_pairs(run):
        if _is_slow(run, recommended, current):
            yield warning(
                evidence=f"With the current settings, a small {current.library.label} job reached "
                f"{labels.trial(current)}. With the launch line it reached "
                f"{labels.trial(recommended)}.",
                fix=setting_advice(run, run.hosts[0], None),
            )


@finding(
    "job-on-slower-link", "Use a launch line", _slow_when_tried, stage=Stage.JOB_SETTINGS, rank=4
)
def job_on_slower_link(run: IndexedRun) -> Iterator[Diagnosis]:
    """A backend would use a slower link than the hosts share, TCP where RDMA works, or only some of
    the rails. Suspected if it may use a slower link as well as the fastest.
    """
    has_gpus = all(host.gpus for host in run.hosts)
    for prediction, hosts in _predicted(run, PredictedResult.SLOWER, PredictedResult.PARTLY_SLOWER):
        host, setting = run.host(prediction.host), prediction.setting or ""
        # `nccl-on-sockets` and `no-such-interface` report these.
        disables_rdma = setting.startswith(("NCCL_IB_DISABLE=1", "NCCL_NET=Socket"))
        if disables_rdma and prediction.best.by == "rdma":
            continue
        if setting in choices.unmatched_settings(host, run.hosts[0]):
            continue
        is_sure = prediction.outlook == PredictedResult.SLOWER
        verb = "would use" if is_sure else "may use any of"
        used, best = (labels.way(host, path) for path in (prediction.takes, prediction.best))
        yield Diagnosis(
            # If NCCL is used too, Gloo carries only small messages.
            severity="note" if prediction.library == Backend.GLOO and has_gpus else "warning",
            certainty="proved" if is_sure else "suspected",
            evidence=f"{_subject(prediction, hosts)} {verb} {used}. The best choice is {best}.",
            fix=setting_advice(run, host, prediction.setting),
        ).at(host)


@finding("wrong-interface", "Use a launch line", stage=Stage.JOB_SETTINGS, rank=2)
def wrong_interface(run: IndexedRun) -> Iterator[Diagnosis]:
    """A backend chose, or would choose, an interface that does not reach the other hosts."""
    reasons = {
        PredictedResult.LOOPBACK: "which reaches only the host itself",
        PredictedResult.DUPLICATE: "whose address another host has too",
        PredictedResult.UNREACHABLE: "which does not reach all the other hosts",
    }
    for prediction, hosts in _predicted(run, *reasons):
        backend, result, interface = prediction.library, prediction.outlook, prediction.at_fault
        # `name-is-loopback` and `duplicate-address` report these.
        uses_hostname = backend == Backend.GLOO and not prediction.setting
        if uses_hostname or (backend, result) == (Backend.MPI, PredictedResult.DUPLICATE):
            continue
        host, is_for_setup = run.host(prediction.host), interface == prediction.setup
        is_only_choice = is_for_setup or len(prediction.takes.interfaces) <= 1
        is_sure = is_only_choice and result != PredictedResult.UNREACHABLE
        over_rdma = " over RDMA" if prediction.takes.by == "rdma" and not is_for_setup else ""
        yield Diagnosis(
            severity="error" if is_sure and prediction.setting else "warning",
            certainty="proved" if is_sure else "suspected",
            evidence=f"{_subject(prediction, hosts)} {'would' if is_only_choice else 'may'} use "
            f"{interface}, {reasons[result]}{over_rdma}. A job then hangs or fails.",
            fix=setting_advice(run, host, prediction.setting),
        ).at(host, host.interface(str(interface)))


@finding(
    "settings-conflict",
    "Remove one setting, or use a launch line",
    scope=Scope.SHELL,
    stage=Stage.JOB_SETTINGS,
    rank=1,
)
def settings_conflict(run: IndexedRun) -> Iterator[Diagnosis]:
    """A backend's settings leave it no transport between the hosts. For example, Open MPI is told
    both which interfaces to include and which to exclude, or NCCL has RDMA on only some hosts.
    """
    effects = {
        PredictedResult.CONFLICT: "turns TCP off, because it accepts only one of the two settings",
        PredictedResult.NO_TRANSPORT: "has no transport left that reaches another host",
        PredictedResult.MIXED: "would use sockets, while other hosts use RDMA. A job then hangs",
    }
    for prediction, hosts in _predicted(run, *effects):
        host = run.host(prediction.host)
        # The settings are right, and `rdma-unusable` reports that the container is not.
        wants_rdma = (prediction.setting or "NCCL_NET=IB").upper() == "NCCL_NET=IB"
        if wants_rdma and any(hides_rdma(host, nic) for nic in host.interfaces):
            continue
        yield Diagnosis(
            severity="error" if prediction.setting else "warning",
            evidence=f"{_subject(prediction, hosts)} {effects[prediction.outlook]}.",
            fix=setting_advice(run, host, prediction.setting),
        ).at(host)


@finding(
    "nccl-on-ring",
    "Use NCCL 2.30.7, a subnet for each cable, and a launch line",
    stage=Stage.JOB_SETTINGS,
    rank=3,
)
def nccl_on_ring(run: IndexedRun) -> Iterator[Diagnosis]:
    """The hosts are cabled to one another with no switch, and NCCL is not set up for that."""
    # No setting makes up for a missing cable, which `uncabled-pairs` reports.
    if run.derived(Networks).partial_mesh:
        return
    for prediction, _ in _predicted(run, PredictedResult.RING):
        outdated = [host for host in run.hosts if host.nccl_predates(*MIN_NCCL_FOR_RING)]
        fix, commands = setting_advice(run, run.host(prediction.host), None), []
        if not run.derived(Networks).ring_has_subnets:
            fix = "Give each cable's interfaces a subnet of their own, and run this again."
        elif outdated:
            version = ".".join(map(str, MIN_NCCL_FOR_RING))
            fix = "Upgrade NCCL on every host. Until then, the launch lines use sockets."
            commands = [
                in_job(
                    command(host, "pip", "install", f"{host.nccl_package}>={version}"), Scope.IMAGE
                )
                for host in outdated
            ]
        yield warning(
            evidence="Each RDMA device is cabled to one neighbour, but NCCL would use it to "
            "connect to the other hosts too, and fail. It must choose the device by subnet.",
            fix=fix,
            commands=commands,
        )


@finding("job-fails", "Use a launch line; read the job's output", stage=Stage.JOB_RESULT)
def job_fails(run: IndexedRun) -> Iterator[Diagnosis]:
    """A test job of `doctor --try` failed with the current settings (a warning), or with the launch
    line (an error).
    """
    for recommended, current in _trial_pairs(run):
        backend = recommended.library.label
        if recommended.fault:
            yield error(
                host=recommended.fault.host,
                evidence=f"A small {backend} job failed even with the launch line: "
                f"{recommended.fault.headline}. {_quote_output(recommended)}".strip(),
                fix="Fix any other error first. To see the job's full output, run the launch line "
                "yourself.",
            )
        elif current.fault:
            rate = units.byte_rate(recommended.bus_bits_per_s or 0)
            yield warning(
                evidence=f"With the current settings, a small {backend} job failed: "
                f"{current.fault.headline}. With the launch line it ran at {rate}.",
                fix=setting_advice(run, run.hosts[0], None),
            )


def _quote_output(trial: JobTrial) -> str:
    """Returns a sentence with the first error that a failed job printed, or else its last line."""
    lines = trial.fault.message.splitlines()[1:] if trial.fault else []
    errors = (line for line in lines if re.search(r"Error: |ERROR|WARN|denied|not found", line))
    quote = next(errors, lines[-1] if lines else "").strip()
    return f"It printed: {quote[:240]}" if quote else ""
