"""The input of `estimate`, and the result that it returns and prints with `--json`."""

from typing import Literal

from msgspec import Struct

from .. import units
from .short_repr import one_line_repr


class Model(Struct, frozen=True, kw_only=True):
    """The properties of a transformer that determine how much it communicates."""

    #: The config's `model_type`. Null if the shape was guessed from the parameter count.
    architecture: str | None = None
    params: int
    layers: int
    #: The hidden size.
    hidden: int
    #: The number of attention, Mamba, MLP and expert blocks. Most layers have two.
    blocks: int
    #: The vocabulary size, or 0 if it is not known.
    vocabulary: int = 0
    #: Whether the output layer shares the embedding's weights.
    tied: bool = False
    #: Whether the config has other parts, such as a vision tower, that are not counted.
    text_only: bool = False
    dtype: str | None = None
    #: Whether the checkpoint stores its weights in fewer bits than `dtype` has.
    quantized: bool = False
    #: Why `params` may be off by more than 3%. Empty if the config leaves little doubt.
    uncertain: tuple[str, ...] = ()
    #: Why `blocks`, `vocabulary` or `tied` may be wrong. Stating the count does not correct these.
    uncertain_shape: tuple[str, ...] = ()

    @property
    def embedding_params(self) -> int:
        return self.vocabulary * self.hidden * (1 if self.tied else 2)


class ParallelJob(Struct, frozen=True, kw_only=True):
    """The training or inference job to estimate: a model, and how it is parallelised."""

    model: Model
    parallel: str
    #: Whether times are for one training step or for one generated token.
    per: Literal["step", "token"]
    #: The data type of the tensors that are sent.
    dtype: str
    tokens: int | None = None
    micro_batches: int = 1
    #: The compute time of one step or token, in seconds.
    step: float | None = None

    @property
    def sends_weights(self) -> bool:
        """Whether it sends weights or their gradients, so that the parameter count matters."""
        return self.parallel in ("ddp", "fsdp")

    @property
    def tokens_timed(self) -> int | None:
        """The number of tokens in the step or token that is timed, if it is known."""
        return 1 if self.per == "token" else self.tokens


class Operations(Struct, frozen=True):
    """A job's operations of one pattern and size. `pingpong` is a send between pipeline stages."""

    pattern: str
    count: int
    bytes: int
    #: What the operations carry, such as "gradient buckets".
    what: str
    #: The total time of all `count` operations.
    seconds: float = 0
    #: Whether the size is outside the range that was measured for this pattern.
    extrapolated: bool = False


class Estimate(Struct, kw_only=True):
    """The job's communication time on one link and transport."""

    transport: str
    interfaces: dict[str, list[str]]
    seconds: float
    #: The time added to `step`, as a fraction of it: with no overlap, and with full overlap.
    share: float | None = None
    overlapped_share: float | None = None
    #: For inference, the highest token rate that the network allows one sequence.
    tokens_per_s: float | None = None
    #: With `step`: its sum with `seconds`, and the token rate at that sum if the tokens are known.
    total_seconds: float | None = None
    total_tokens_per_s: float | None = None
    extrapolated: bool
    #: Whether this is a link of `--expect`, which was not measured. The transport, interfaces and
    #: hosts are then those of the estimate that it was modelled from.
    modelled: bool = False
    #: The link's line rate, if it is known.
    line_bits_per_s: float | None = None
    #: If modelled: `seconds` is the low end of a range, and this is the high end.
    max_seconds: float | None = None
    #: If modelled: how many times as fast a step or token is as on the measured link, at `seconds`
    #: and at `max_seconds`. Without `step`, these are for the communication alone.
    speedup: float | None = None
    min_speedup: float | None = None
    #: If modelled: the data rate that the hosts are taken to allow at `max_seconds`, if it matters.
    host_bits_per_s: float | None = None
    hosts: list[str]
    ranks: int
    #: Copied from the series that the estimate is based on.
    job: bool = False
    cuda_graph: bool = False
    #: The communication operations of one step or token.
    calls: list[Operations]

    def __repr__(self) -> str:
        names = "/".join(dict.fromkeys("+".join(nics) for nics in self.interfaces.values()))
        if self.modelled and self.line_bits_per_s:
            names = f"modelled at {units.line_rate(self.line_bits_per_s)}"
        return one_line_repr(self, units.duration(self.seconds), self.transport, names)


class Estimates(Struct, kw_only=True):
    """The estimates for one job, one for each link and transport of a run."""

    #: Sorted so that the first is the one that the job would most likely get, and modelled
    #: ones are last.
    estimates: list[Estimate]
    job: ParallelJob
    run: str
    #: What could not be estimated, or only roughly, and why.
    notes: list[str] = []
    #: The sweep command that would measure what the run is missing.
    sweep: str | None = None
    #: What the links of `--expect` would gain, in words.
    answer: str | None = None

    def __repr__(self) -> str:
        times = (units.duration(estimate.seconds) for estimate in self.estimates)
        answers = (f"{time} per {self.job.per}" for time in times)
        count = units.count(len(self.estimates), "estimate")
        return one_line_repr(self, self.job.parallel, next(answers, None), count)
