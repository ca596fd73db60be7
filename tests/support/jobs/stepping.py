"""A data-parallel job in miniature: each rank works for a while, and then they sum a tensor."""

import argparse
import array
import time

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("library", choices=["gloo", "mpi", "mlx"])
parser.add_argument("--kib", type=int, default=1024)
parser.add_argument("--work", type=float, default=0.05, help="seconds in a step")
parser.add_argument("--spin", action="store_true", help="work on the processor, and not asleep")
parser.add_argument("--count", type=int, default=0, help="numbers to add up in a step, as well")
parser.add_argument("--late", type=int, nargs="*", default=[], help="these work 4 times as long")
parser.add_argument("--stray", type=int, nargs="*", default=[], help="these leave after --warm")
parser.add_argument("--warm", type=int, default=3, help="quick steps before it says 'running'")
parser.add_argument("--times", help="a file, to which rank 0 adds the end of each step")
parser.add_argument("--label", help="for --match to find")
args = parser.parse_args()

if args.library == "gloo":
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    rank, tensor = dist.get_rank(), torch.zeros(max(1, args.kib << 8))

    def allreduce():
        dist.all_reduce(tensor)
elif args.library == "mlx":
    import mlx.core as mx

    rank, tensor = mx.distributed.init(True, "ring").rank(), mx.zeros(max(1, args.kib << 8))

    def allreduce():
        mx.eval(mx.distributed.all_sum(tensor))
else:
    from mpi4py import MPI

    rank, tensor = MPI.COMM_WORLD.rank, array.array("f", [0]) * max(1, args.kib << 8)

    def allreduce():
        MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, tensor)


def work(seconds):
    sum(range(args.count))
    end = time.monotonic() + seconds
    time.sleep(0 if args.spin else seconds)
    while time.monotonic() < end:
        pass


for _ in range(args.warm):
    allreduce()
print("running", flush=True)
deadline = time.monotonic() + 600
while time.monotonic() < deadline:
    work(600 if rank in args.stray else args.work * (4 if rank in args.late else 1))
    allreduce()
    if args.times and rank == 0:
        with open(args.times, "a") as file:
            print(time.monotonic(), file=file)
