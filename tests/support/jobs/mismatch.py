"""A Gloo job whose rank 0 calls an extra barrier. Each rank leaves a log and dumps."""

import datetime
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist

RANKS, DIRECTORY = 3, Path(sys.argv[1])

# Forking after the import saves two more imports of torch.
children = []
while len(children) < RANKS - 1 and (child := os.fork()):
    children.append(child)
rank = len(children)
log = os.open(DIRECTORY / f"rank{rank}.log", os.O_WRONLY | os.O_CREAT)
os.dup2(log, 2)
os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "TORCH_FR_BUFFER_SIZE": "20"}
dist.init_process_group("gloo", f"file://{DIRECTORY}/.store", world_size=RANKS, rank=rank)
try:
    for step in range(40):
        if step == 30:
            # The timeout is shortened only now, so that a busy machine cannot cause an earlier one.
            dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=3))
        if step == 30 and rank == 0:
            dist.barrier()
        dist.all_reduce(torch.ones(8))
finally:
    (DIRECTORY / f"trace_{rank}").write_bytes(torch._C._distributed_c10d._dump_fr_trace())
    (DIRECTORY / f"{rank}.json").write_bytes(torch._C._distributed_c10d._dump_fr_trace_json())
    for child in children if rank == RANKS - 1 else ():
        os.waitpid(child, 0)
