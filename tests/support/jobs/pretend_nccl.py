"""Looks from outside like one of an NCCL job's two ranks, for want of a GPU.

It has torch's watchdog thread, a data connection, heartbeats and a RAS port. The protocol and the
report's wording follow NCCL's `src/ras/client_support.cc`.
"""

import argparse
import itertools
import json
import os
import socket
import threading
import time
from pathlib import Path

REPORT = """\
NCCL version 2.26.2 compiled with CUDA 12.8

Communicators... (0.00s)
=============

Warnings
========

#0-0 (27a079b828ff1a75) MISMATCH
  Communicator ranks have different AllReduce operation counts
  Rank 0 has launched up to operation 6650 -- GPU 0 managed by process 41 on node 198.18.1.1
  Rank 1 has launched up to operation 6649 -- GPU 0 managed by process 42 on node 198.18.1.2

"""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--connections", type=int, default=1, help="for data")
parser.add_argument("--send", type=int, default=0, help="bytes on each, every 20 ms")
parser.add_argument("--rdma", help="a folder of counters, to which it adds 1 Gb/s")
parser.add_argument("--reports", help="a JSON list of RAS reports, to serve in turn")
args = parser.parse_args()


def answer_ras():
    Path(f"/proc/self/task/{threading.get_native_id()}/comm").write_text("pt_nccl_watchdg")
    server = socket.create_server(("127.0.0.1", 28028))
    for query in itertools.count():
        with server.accept()[0] as client, client.makefile() as requests:
            reports = json.loads(Path(args.reports).read_text()) if args.reports else [REPORT]
            report = reports[query % len(reports)]
            for request in map(str.lower, requests):
                if request == "verbose status\n":
                    client.sendall(report.encode())
                    break
                if request.startswith("client protocol "):
                    client.sendall(b"SERVER PROTOCOL 2\n")
                elif request.startswith("set format ") and not report.startswith("{"):
                    client.sendall(f"ERROR: Unknown command {request}".encode())
                else:
                    client.sendall(b"OK\n")


def call():
    for _ in range(600):
        try:
            return socket.create_connection(("198.18.1.1", 40000))
        except ConnectionRefusedError:
            time.sleep(0.05)
    raise TimeoutError


def exchange(connections, size):
    for connection in connections:
        connection.sendall(bytes(size))
    for connection in connections:
        connection.recv(size, socket.MSG_WAITALL)


threading.Thread(target=answer_ras, daemon=True).start()
if os.environ["RANK"] == "0":
    listener = socket.create_server(("198.18.1.1", 40000), backlog=1024)
    heartbeat, *data = (listener.accept()[0] for _ in range(args.connections + 1))
else:
    heartbeat, *data = (call() for _ in range(args.connections + 1))
for _ in range(256 // args.connections):
    exchange(data, 1 << 15)
if args.rdma:
    verbs = os.open("/dev/infiniband/uverbs0", os.O_RDONLY)
    counters = [os.open(f"{args.rdma}/port_{way}_data", os.O_WRONLY) for way in ("xmit", "rcv")]
print("running", flush=True)
began = time.monotonic()
for step in range(30_000):
    time.sleep(0.02)
    if args.send:
        exchange(data, args.send)
    if step % 25 == 0:
        exchange([heartbeat], 8)
    for counter in counters if args.rdma else ():
        os.pwrite(counter, b"%-20d\n" % ((time.monotonic() - began) * 1e9 / 32), 0)
