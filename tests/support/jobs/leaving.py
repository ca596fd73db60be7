"""A job that takes steps until the file `go` appears in its folder, and then does as it is told."""

import argparse
import array
import os
import time
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("library", choices=["gloo", "mpi", "mlx"])
parser.add_argument("folder", type=Path)
parser.add_argument("--leaver", type=int, default=1)
parser.add_argument("--leaves", choices=["killed", "returns", "raises"], default="killed")
parser.add_argument("--others", choices=["sleep", "wait", "save", "destroy"], default="sleep")
args = parser.parse_args()

if args.library == "gloo":
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    rank, destroy = dist.get_rank(), dist.destroy_process_group

    def total(value):
        tensor = torch.full([4096], float(value))
        dist.all_reduce(tensor)
        return tensor[0].item()
elif args.library == "mlx":
    import mlx.core as mx

    rank = mx.distributed.init(True, "ring").rank()

    def total(value):
        tensor = mx.distributed.all_sum(mx.full([4096], float(value)))
        mx.eval(tensor)
        return tensor[0].item()
else:
    from mpi4py import MPI

    rank, destroy = MPI.COMM_WORLD.rank, MPI.Finalize

    def total(value):
        tensor = array.array("f", [value]) * 4096
        MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, tensor)
        return tensor[0]


def save_checkpoint():
    for _ in range(6000):
        time.sleep(0.1)


total(0)
print("running", flush=True)
for _ in range(12_000):
    time.sleep(0.05)
    if total((args.folder / "go").exists()):
        break
time.sleep(0.2)
if args.others == "destroy":
    destroy()
if rank == args.leaver:
    (args.folder / "left").touch()
    if args.leaves == "killed":
        os.kill(os.getpid(), 9)
    if args.leaves == "raises":
        raise RuntimeError("a bad batch")
elif args.others == "wait":
    total(0)
elif args.others == "save":
    save_checkpoint()
else:
    time.sleep(600)
