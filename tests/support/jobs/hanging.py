"""A job in which one rank departs from the others after a few steps, in a chosen way."""

import argparse
import array
import json
import os
import socket
import subprocess
import threading
import time

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("library", choices=["gloo", "mpi", "mlx"])
parser.add_argument("fault", help="the name of a function in this file")
parser.add_argument("--rank", type=int, default=1, help="the rank that has the fault")
parser.add_argument("--seconds", type=float, default=600, help="how long a slow task takes")
args = parser.parse_args()

if args.library == "gloo":
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    rank, size, data = dist.get_rank(), dist.get_world_size(), torch.zeros(1 << 16)

    def allreduce():
        dist.all_reduce(data)

    def barrier():
        dist.barrier()

    def broadcast(root):
        dist.broadcast(data, root)

    def receive(source):
        dist.recv(data, source)

    def send(target):
        dist.send(data, target)
elif args.library == "mlx":
    import mlx.core as mx

    group = mx.distributed.init(True, "ring")
    rank, size, data = group.rank(), group.size(), mx.zeros(1 << 16)

    def allreduce():
        total = mx.distributed.all_sum(data)
        mx.eval(total)
else:
    from mpi4py import MPI

    comm, data = MPI.COMM_WORLD, array.array("f", [0]) * (1 << 16)
    rank, size = comm.rank, comm.size

    def allreduce():
        comm.Allreduce(MPI.IN_PLACE, data)

    def barrier():
        comm.Barrier()

    def broadcast(root):
        comm.Bcast(data, root)

    def receive(source):
        comm.Recv(data, source)


is_odd = rank == args.rank


def lock_twice():
    lock = threading.Lock()
    if is_odd:
        with lock:
            lock.acquire()


def spin():
    count = 0
    while is_odd:
        count += 1


def late_barrier():
    if is_odd:
        time.sleep(0.5)
        barrier()


def different_roots():
    broadcast((rank + 1) % size)


def receive_unsent():
    if is_odd:
        receive((rank + 1) % size)


def all_receive():
    receive((rank + 1) % size)


def leave_early():
    if is_odd:
        raise SystemExit


def serve():
    if is_odd:
        socket.create_server(("127.0.0.1", 0)).accept()
    broadcast(args.rank)


def wait_for_work():
    threading.Event().wait()


def score():
    return sum(json.loads(json.dumps(list(range(2000)))))


def evaluate():
    end = time.monotonic() + args.seconds
    while is_odd and time.monotonic() < end:
        for _ in range(100):
            score()
        time.sleep(0.05)


def pipeline():
    """The first stage is at work, and each of the others waits for the one before."""
    evaluate()
    receive((rank - 1) % size)


def save_checkpoint():
    if is_odd:
        time.sleep(args.seconds)


def download():
    """Waits for a program that writes steadily, while a forked helper holds a socket of its own."""
    if is_odd:
        if not os.fork():
            with socket.create_server(("127.0.0.1", 0)) as server:
                server.accept()
        script = "for i in $(seq 600); do head -c 200000 /dev/zero >/dev/null; sleep 0.1; done"
        subprocess.run(["sh", "-c", script], check=True)


def serve_workers():
    """One rank only collects the results of the others, and answers them."""
    for _ in range(10_000):
        if is_odd:
            for worker in set(range(size)) - {rank}:
                receive(worker)
                send(worker)
        else:
            time.sleep(0.1)
            send(args.rank)
            receive(args.rank)


def long_eval():
    product = matrix = mx.ones((2000, 2000))
    for _ in range(5000):
        product = product @ matrix
    mx.eval(product)


for step in range(10_000):
    time.sleep(0.05)
    if step == 5:
        print("running", flush=True)
        globals()[args.fault]()
    allreduce()
