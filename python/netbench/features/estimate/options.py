from dataclasses import dataclass

from ...model.catalogue import SCHEMES
from ...options import values
from ...options.fields import Group, option
from ...options.shared import FilterOptions


@dataclass(frozen=True, kw_only=True)
class EstimateOptions(FilterOptions):
    expect: tuple[float, ...] = option(
        (),
        Group.LINKS,
        values.LINE_RATES,
        "Also model links of these line rates, which you need not have: 10G,200G.",
    )
    params: int | None = option(
        None,
        Group.ESTIMATING,
        values.PARAMETERS,
        "The number of parameters in the model. With --model, it corrects the count.",
    )
    model: str | None = option(
        None,
        Group.ESTIMATING,
        values.FILE,
        "The model's Hugging Face config.json, or its directory.",
    )
    parallel: str | None = option(
        None,
        Group.ESTIMATING,
        values.one_of("parallelism", SCHEMES),
        "Data, fully sharded data, tensor or pipeline parallelism.",
    )
    step: float | None = option(
        None,
        Group.ESTIMATING,
        values.seconds(1e-6, 86400, "0.8s"),
        "The compute time of one step or token, to show the total with the network.",
    )
    tokens: int | None = option(
        None,
        Group.ESTIMATING,
        values.count(1 << 32),
        "Tokens per training step, for tp and pp. Without it, they are estimated for inference.",
    )
    micro_batches: int = option(
        1,
        Group.ESTIMATING,
        values.count(1 << 16),
        "Forward and backward passes per step. Default: 1.",
    )
    sent_dtype: str | None = option(
        None,
        Group.ESTIMATING,
        values.DTYPE,
        "The data type of the tensors that are sent. Default: the one in config.json, or else "
        "float32 (bfloat16 for tp and pp).",
        name="dtype",
    )
