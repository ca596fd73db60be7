"""Lists a job's communication in one step or for one token. `docs/estimate.md` has the sources."""

from collections.abc import Iterator

from ...model.catalogue import ALLGATHER, ALLREDUCE, ELEMENT_BYTES, PINGPONG, REDUCESCATTER
from ...model.estimate import Model, Operations, ParallelJob

# The default gradient bucket of PyTorch's DDP.
BUCKET_BYTES = 25 << 20
# The size of one token ID, an int64.
TOKEN_BYTES = 8
# The approximate ratio of hidden size to layer count in Llama models from 7B to 405B.
WIDTH_PER_LAYER = 128


def guess_model(params: int) -> Model:
    """Returns a likely model shape for a parameter count.

    A dense transformer has about 12 × layers × hidden size^2 parameters.
    """
    layers = max(1, round((params / 12 / WIDTH_PER_LAYER**2) ** (1 / 3)))
    hidden = round((params / 12 / layers) ** 0.5)
    return Model(params=params, layers=layers, hidden=hidden, blocks=2 * layers)


def operations_of(job: ParallelJob, ranks: int) -> list[Operations]:
    """Returns the collectives and sends of one step or token on that many ranks."""
    scheme = {"ddp": _ddp, "fsdp": _fsdp, "tp": _tp, "pp": _pp}[job.parallel]
    listed = scheme(job, ELEMENT_BYTES[job.dtype], ranks)
    return [operations for operations in listed if operations.count and operations.bytes]


def _ddp(job: ParallelJob, element_bytes: int, ranks: int) -> Iterator[Operations]:
    full, rest = divmod(job.model.params * element_bytes, BUCKET_BYTES)
    yield Operations(ALLREDUCE.name, full, BUCKET_BYTES, "gradient buckets")
    yield Operations(ALLREDUCE.name, 1, rest, "the last bucket")


def _fsdp(job: ParallelJob, element_bytes: int, ranks: int) -> Iterator[Operations]:
    model, passes = job.model, job.micro_batches
    root_bytes = model.embedding_params * element_bytes
    layer = (model.params * element_bytes - root_bytes) // model.layers
    yield Operations(
        ALLGATHER.name, 2 * model.layers * passes, layer, "weights, forward and backward"
    )
    yield Operations(REDUCESCATTER.name, model.layers * passes, layer, "gradients")
    # The root module keeps its weights after the forward pass, so it gathers them only once.
    yield Operations(ALLGATHER.name, passes, root_bytes, "embeddings")
    yield Operations(REDUCESCATTER.name, passes, root_bytes, "embedding gradients")


def _tp(job: ParallelJob, element_bytes: int, ranks: int) -> Iterator[Operations]:
    size, forward = _activation_elements(job) * element_bytes, job.model.blocks + 1
    per_layer = job.model.blocks // job.model.layers
    if job.per == "token":
        yield Operations(
            ALLREDUCE.name, forward, size, f"{per_layer} per layer, 1 for the embedding"
        )
        yield Operations(ALLGATHER.name, 1, job.model.vocabulary * element_bytes, "logits")
    else:
        count = 2 * forward * job.micro_batches
        yield Operations(ALLREDUCE.name, count, size, f"{2 * per_layer} per layer, 1 at each end")


def _pp(job: ParallelJob, element_bytes: int, ranks: int) -> Iterator[Operations]:
    size, model = _activation_elements(job) * element_bytes, job.model
    if job.per == "token":
        yield Operations(PINGPONG.name, 2 * (ranks - 1), size, "state and residual, each hop")
        yield Operations(PINGPONG.name, 1, TOKEN_BYTES, "the token, to the first stage")
    else:
        # The hops run in parallel: the first micro-batch waits for all ranks - 1 of them, and each
        # later one adds only one more.
        hops = job.micro_batches + ranks - 2
        yield Operations(PINGPONG.name, 2 * hops, size, "activations and gradients")
        # Tied embeddings need an allreduce between the first and last stage, each sending this
        # much.
        tied = model.embedding_params * element_bytes if model.tied else 0
        yield Operations(PINGPONG.name, 1, tied, "the tied embedding's gradient")


def _activation_elements(job: ParallelJob) -> int:
    """Returns the number of activation elements between two layers, for one micro-batch."""
    # -(-a // b) divides and rounds up.
    return -(-(job.tokens or 1) // job.micro_batches) * job.model.hidden
