"""A rank of a Gloo job that computes next to nothing. Prints the mean seconds of its steps,
and of those that it spends on computing.

timed_steps.py ddp PARAMS | timed_steps.py tp LAYERS HIDDEN VOCABULARY
"""

import sys
import time

import torch
import torch.distributed as dist

TENSOR = 250_000


class Weights(torch.nn.Module):
    def __init__(self, params):
        super().__init__()
        self.all = torch.nn.ParameterList(torch.zeros(TENSOR) for _ in range(params // TENSOR))

    def forward(self, scale):
        return sum(weights.sum() for weights in self.all) * scale


def timed(step, count):
    # DDP settles its buckets in the second step.
    for _ in range(2):
        step()
    dist.barrier()
    start = time.perf_counter()
    for _ in range(count):
        step()
    return (time.perf_counter() - start) / count


def ddp(params):
    """Returns a step's time, and that of a step without its allreduces."""
    model = torch.nn.parallel.DistributedDataParallel(Weights(params), init_sync=False)
    whole = timed(lambda: model(1.0).backward(), 5)
    with model.no_sync():
        return whole, timed(lambda: model(1.0).backward(), 3)


def tp(layers, hidden, vocabulary):
    state, logits = torch.zeros(hidden), torch.zeros(vocabulary)
    own = torch.zeros(vocabulary // dist.get_world_size())

    def token():
        for _ in range(2 * layers + 1):
            dist.all_reduce(state)
        dist.all_gather_into_tensor(logits, own)

    return timed(token, 20), 0


dist.init_process_group("gloo")
print(*{"ddp": ddp, "tp": tp}[sys.argv[1]](*map(int, sys.argv[2:])))
dist.destroy_process_group()
