"""Builds the report of `estimate`: the result, its assumptions, a breakdown and a table."""

from collections.abc import Iterable, Iterator, Sequence

from ... import units
from ...checks import labels
from ...checks.verdict import GOOD, NOT_MEASURED, Verdict
from ...model.catalogue import pattern_of, transport_of
from ...model.estimate import Estimate, Estimates, ParallelJob
from ...report.blocks import Block, Lines, Section, Table, Text
from . import answer
from .estimates import NO_RESULTS, patterns_of

# The footnote mark on a time that was extrapolated beyond the measured sizes.
EXTRAPOLATED = "*"
BREAKDOWN_HEADINGS = ["count", "operation", "size", "total time", "purpose"]
MAX_ROWS, MAX_NOTES = 16, 6
SCHEME_DESCRIPTIONS = {
    ("ddp", "step"): "Training with PyTorch DDP: all gradients are reduced once per step.",
    ("fsdp", "step"): "Training with PyTorch FSDP: each layer is sharded, and freed after use.",
    ("tp", "step"): "Tensor-parallel training as in Megatron, without recomputation.",
    ("pp", "step"): "Pipeline training as in Megatron, without the pipeline's idle time.",
    ("tp", "token"): "Tensor-parallel vLLM inference, one sequence.",
    ("pp", "token"): "Pipeline-parallel vLLM inference, one sequence.",
}


def report(result: Estimates) -> list[Block]:
    job = result.job
    estimates = [estimate for estimate in result.estimates if not estimate.modelled]
    modelled = [estimate for estimate in result.estimates if estimate.modelled]
    if estimates:
        headline = Verdict("measured", "ESTIMATE", summary(estimates[0], job), GOOD)
    else:
        reason = f"The run of {result.run} {_missing_results(result)}."
        headline = Verdict("incomplete", "NO ESTIMATE", reason, NOT_MEASURED)
    blocks: list[Block] = [headline, *_model_lines(job), *map(Text, assumptions(job))]
    if estimates:
        headings, *rows = table(estimates, job)
        breakdown_title = (
            f"Breakdown for {transport_and_link(estimates[0])}, with {estimates[0].ranks} ranks:"
        )
        blocks += [
            Section(breakdown_title, [Table(BREAKDOWN_HEADINGS, breakdown(estimates[0]))]),
            Section(f"From the run of {result.run}:", [Table(headings, rows, MAX_ROWS)]),
            *_modelled_blocks(estimates[0], modelled, job),
            *map(Text, caveats(estimates)),
        ]
    # The headline already says which results the run lacks.
    notes = [note for note in result.notes if not note.startswith(NO_RESULTS)]
    blocks.append(Lines([Text(note, "warn") for note in notes], MAX_NOTES))
    if result.sweep:
        blocks.append(Text(f"To measure what is missing:\n    {result.sweep}"))
    if result.answer:
        blocks.append(Text(result.answer))
    return blocks


def _missing_results(result: Estimates) -> str:
    """Returns the end of a sentence about the run, naming the results that it lacks."""
    for note in result.notes:
        if note.startswith(NO_RESULTS):
            return note.removeprefix("The run ").removesuffix(".")
    return f"has no link with complete {' and '.join(patterns_of(result.job))} results"


def _model_lines(job: ParallelJob) -> Iterator[Text]:
    """Yields the model's size, and any doubt about it."""
    model = job.model
    shape = f"{units.count(model.layers, 'layer')} of width {model.hidden:,}"
    count = f"{units.short_count(model.params)} parameters"
    if not model.architecture:
        guess = f", guessed to be dense, with {shape}. --model config.json gives the real shape."
        yield Text(count + guess * (job.parallel != "ddp"))
        return
    about = "about " * bool(model.uncertain)
    yield Text(
        f"{model.architecture}: {about}{count}, {shape}" + ", text model only" * model.text_only
    )
    if model.uncertain_shape and not job.sends_weights:
        reasons = "; ".join(model.uncertain_shape)
        yield Text(f"The shape is uncertain, and the times may depend on it: {reasons}.", "warn")
    elif model.uncertain:
        effect = "" if job.sends_weights else " It does not enter the times below."
        yield Text(
            f"The count is uncertain: {'; '.join(model.uncertain)}. --params corrects it.{effect}",
            "warn",
        )


def assumptions(job: ParallelJob) -> Iterator[str]:
    """Yields the lines that describe the job that was assumed."""
    model, needs_shape = job.model, job.parallel != "ddp"
    hint = " For training, add --tokens." if job.per == "token" else ""
    yield SCHEME_DESCRIPTIONS[job.parallel, job.per] + hint
    source = "as in the config" if job.dtype == model.dtype else "see --dtype"
    facts = [f"Sent as {job.dtype} ({source})"]
    if model.quantized and job.sends_weights:
        facts.append("the checkpoint's quantisation is not applied")
    if job.per == "step" and needs_shape:
        tokens = f"{units.count(job.tokens, 'token')} per step in " if job.tokens else ""
        facts.append(f"{tokens}{job.micro_batches:,} micro-batch{'es' * (job.micro_batches > 1)}")
    if (job.parallel, job.per) == ("tp", "token") and not model.vocabulary:
        facts.append("the logits are left out")
    yield "; ".join(facts) + "."
    if job.step:
        overlap = " Full overlap takes the longer of the two." * (job.per == "step")
        yield f"The total adds {units.duration(job.step)} of compute.{overlap}"


def breakdown(estimate: Estimate) -> list[list[str]]:
    """Returns a table row for each kind of operation in the estimate."""
    return [
        [
            f"{operations.count:,} ×",
            operations.pattern if pattern_of(operations.pattern).is_collective else "send",
            units.size(operations.bytes),
            units.duration(operations.seconds) + EXTRAPOLATED * operations.extrapolated,
            operations.what,
        ]
        for operations in estimate.calls
    ]


def table(estimates: Sequence[Estimate], job: ParallelJob) -> list[list[str]]:
    """Returns a row of headings, followed by a row for each estimate."""
    rows = [_names(estimate) | _figures(estimate, job) for estimate in estimates]
    return [list(rows[0]), *(list(row.values()) for row in rows)]


def _names(estimate: Estimate) -> dict[str, str]:
    if estimate.modelled:
        return {"link": answer.speed_name(estimate)}
    return {
        "link": _link(estimate),
        "transport": _transport(estimate),
        "ranks": str(estimate.ranks),
    }


def _figures(estimate: Estimate, job: ParallelJob) -> dict[str, str]:
    """Returns the estimate's cells by heading. Those of a modelled link may be ranges."""
    times, compute = answer.times_of(estimate), job.step or 0
    network = _span(map(units.duration, times)) + EXTRAPOLATED * estimate.extrapolated
    cells = {"network" if compute else f"per {job.per}": network}
    if compute:
        cells["total"] = _span(units.duration(compute + time) for time in times)
    # In inference, each operation waits for the previous one, so nothing can overlap.
    if compute and job.per == "step":
        cells["full overlap"] = _span(units.duration(max(compute, time)) for time in times)
    if job.tokens_timed and (compute or job.per == "token"):
        rates = (job.tokens_timed / (compute + time) for time in reversed(times))
        cells["tokens/s" if compute else "max tokens/s"] = _span(map(_three_digits, rates))
    return cells


def _span(ends: Iterable[str]) -> str:
    return " to ".join(dict.fromkeys(ends))


def _modelled_blocks(
    base: Estimate, modelled: Sequence[Estimate], job: ParallelJob
) -> Iterator[Block]:
    if not modelled:
        return
    headings, *rows = table(modelled, job)
    source = f"{transport_and_link(base)} at {units.line_rate(base.line_bits_per_s or 0)}"
    yield Section(f"Modelled, not measured, from {source}:", [Table(headings, rows)])
    text = "These keep the measured latency and efficiency."
    if ranged := [estimate for estimate in modelled if answer.times_of(estimate)[1:]]:
        limit = next(filter(None, (estimate.host_bits_per_s for estimate in ranged)), None)
        text += " In a range, the hosts or the transport may become the limit."
        if limit:
            rate = units.line_rate(float(f"{limit:.3g}"))
            text += f" Its slow end assumes that they carry only {rate}."
    yield Text(text)


def transport_and_link(estimate: Estimate) -> str:
    """Describes the transport and link, such as "tcp on eth0"."""
    where = (
        f"on {_link(estimate)}" if estimate.interfaces and estimate.hosts[1:] else _link(estimate)
    )
    return f"{_transport(estimate)} {where}" if estimate.hosts else _transport(estimate)


def caveats(estimates: Sequence[Estimate]) -> Iterator[str]:
    if any(estimate.extrapolated for estimate in estimates):
        yield f"{EXTRAPOLATED} Extrapolated beyond what was measured."
    transport = transport_of(estimates[0].transport)
    if transport.driver and not transport.library:
        yield f"A real job may be slower than raw {transport.name}: also sweep nccl or torch-gloo."


def summary(estimate: Estimate, job: ParallelJob) -> str:
    """Returns the headline: the time of a step or token, with its compute time if that is known."""
    network = units.duration(estimate.seconds) + EXTRAPOLATED * estimate.extrapolated
    if job.step:
        total, compute = map(units.duration, (job.step + estimate.seconds, job.step))
        text = f"{total} per {job.per}: {compute} of compute and {network} of network"
        if estimate.total_tokens_per_s:
            text += f", so {_three_digits(estimate.total_tokens_per_s)} tokens/s"
    else:
        text = f"{network} per {job.per}"
        if estimate.tokens_per_s:
            text += f", so at most {_three_digits(estimate.tokens_per_s)} tokens/s"
    doubt = " The parameter count is uncertain." * bool(job.model.uncertain and job.sends_weights)
    return f"{estimate.transport} takes {text}.{doubt}"


def _link(estimate: Estimate) -> str:
    if len(estimate.hosts) == 1:
        return f"inside host {estimate.hosts[0]}"
    names = labels.interface_names(estimate.hosts, estimate.interfaces)
    return names or (f"on {len(estimate.hosts)} hosts" if estimate.hosts else "unnamed")


def _transport(estimate: Estimate) -> str:
    return (
        estimate.transport + " as a job" * estimate.job + labels.variant(None, estimate.cuda_graph)
    )


def _three_digits(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.9g}"
