"""The `estimate` command: a model's communication time, from the results of a stored sweep."""

from pathlib import Path

from ... import units
from ...errors import UsageError
from ...model.catalogue import SCHEMES
from ...model.estimate import Estimates, ParallelJob
from ...model.run import Run
from ...store import history, references
from ..compare.command import Reference, narrowed
from . import estimates, model_config, next_sweep, operations
from .options import EstimateOptions

KINDS_WITH_SERIES = ("sweep", "import")


def run(reference: Reference | None, options: EstimateOptions) -> Estimates:
    """Estimates from the given run, or from the latest sweep if there is none."""
    job = _job_from_options(options)
    stored, notes = _load(reference, options.results), []
    if stored and reference is None and (earlier := _earlier_sweep(stored, job, options)):
        notes.append("The latest sweep did not run what this job needs, so an earlier one is used.")
        stored = earlier
    if stored and stored.kind in KINDS_WITH_SERIES:
        result = estimates.estimate(narrowed(stored, options), job, options)
        notes += [f"The run is incomplete. {problem}" for problem in stored.problems]
        result.notes[:0] = notes
        return result
    cause = f"There is no sweep in {options.results}/."
    if stored:
        cause = f"That is a {stored.kind} run, which has no results by message size."
    transports = [transport.name for transport in options.transport]
    sweep = next_sweep.command(
        stored or Run(kind="sweep"), next_sweep.ALL_PATTERNS, transports, options.given
    )
    raise UsageError(f"{cause} Name a sweep, or run:\n    {sweep}")


def _job_from_options(options: EstimateOptions) -> ParallelJob:
    if options.model:
        model = model_config.read(Path(options.model), options.params)
    elif options.params:
        model = operations.guess_model(options.params)
    else:
        raise UsageError("Give one or both of --params 7B and --model config.json.")
    if options.parallel == "fsdp" and model.params <= model.embedding_params:
        raise UsageError(
            f"--params is less than the {units.short_count(model.embedding_params)} of the model's "
            "embeddings alone. fsdp gathers all the weights, so give the whole model's count."
        )
    if not options.parallel:
        raise UsageError(f"Say how the job is parallelised: --parallel {'|'.join(SCHEMES)}.")
    sends_activations = options.parallel in ("tp", "pp")
    if sends_activations and options.micro_batches > (options.tokens or 1):
        raise UsageError("--micro-batches is for training, and needs at least as many --tokens.")
    return ParallelJob(
        model=model,
        parallel=options.parallel,
        per="token" if sends_activations and not options.tokens else "step",
        # Gradients have the same type as the weights, which autocast leaves as float32.
        dtype=options.sent_dtype or model.dtype or ("bfloat16" if sends_activations else "float32"),
        tokens=options.tokens,
        micro_batches=options.micro_batches,
        step=options.step,
    )


def _load(reference: Reference | None, directory: Path) -> Run | None:
    """Returns the referenced run, or else the latest sweep, or else the latest run with series."""
    if isinstance(reference, Run):
        return reference
    if reference is not None:
        return references.load_one(reference, directory)
    entries = history.entries(directory)[0]
    # Use the latest sweep even if it measured nothing, so that stale results do not replace it.
    sweeps = [entry for entry in entries if entry.outline.kind == "sweep"]
    candidates = sweeps or [entry for entry in entries if entry.outline.series]
    return candidates[-1].load() if candidates else None


def _earlier_sweep(latest: Run, job: ParallelJob, options: EstimateOptions) -> Run | None:
    """Returns the sweep to use instead of one that was not asked to run the job's patterns.

    It is of the same hosts. The search stops at a sweep with a problem or a failed series, so that
    old results never hide a network that has since broken.
    """

    def lacks_patterns(sweep: Run) -> bool:
        attempted = {series.pattern for series in estimates.usable_series(sweep)}
        return bool(estimates.missing_patterns(job, attempted))

    def is_sound(sweep: Run) -> bool:
        statuses = {series.status for series in sweep.series}
        return not sweep.problems and "ok" in statuses and "failed" not in statuses

    if not lacks_patterns(latest):
        return None
    same_job = "sweep", frozenset(host.name for host in latest.hosts)
    entries = [entry for entry in history.entries(options.results)[0] if entry.job == same_job]
    for sweep in (entry.load() for entry in reversed(entries)):
        if not is_sound(sweep):
            break
        if not lacks_patterns(sweep):
            return sweep
    return None
