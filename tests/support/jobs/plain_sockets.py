"""A job with no library: a client sends blocks to a server, which acknowledges each."""

import argparse
import socket
import time

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("role", choices=["server", "client"])
parser.add_argument("address", help="the server's")
parser.add_argument("--leave", choices=["server", "client"], help="this one sleeps after 3 steps")
args = parser.parse_args()

BLOCK, ENDPOINT = bytes(1 << 20), (args.address, 50052)
deadline = time.monotonic() + 600

if args.role == "server":
    with socket.create_server(ENDPOINT) as listener:
        print("listening", flush=True)
        peer, _ = listener.accept()
else:
    peer = socket.create_connection(ENDPOINT)

step = 0
while time.monotonic() < deadline:
    if step == 3:
        print("running", flush=True)
        time.sleep(600 if args.role == args.leave else 0)
    if args.role == "client":
        time.sleep(0.05)
        peer.sendall(BLOCK)
        peer.recv(1)
    else:
        peer.recv(len(BLOCK), socket.MSG_WAITALL)
        peer.sendall(b"!")
    step += 1
