"""The other tools, each pinned and on loopback. Rates are in bits a second, times in seconds."""

import json
import os
import re
import subprocess
import time

FIRST, SECOND = sorted(os.sched_getaffinity(0))[:2]
PORT = 13337


def _client_of(lab, server, client):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(lab.command(["timeout", 60, *server]), **quiet):
        for _ in range(100):
            if lab["a"].sh(f"ss -Hltn sport = {PORT}"):
                break
            time.sleep(0.02)
        return subprocess.check_output(lab.command(["timeout", 60, *client]), text=True)


def iperf3(lab, *flags):
    server = ["iperf3", "-s", "-1", "-B", "127.0.0.1", "-p", PORT, "-A", SECOND]
    client = ["iperf3", "-c", "127.0.0.1", "-p", PORT, "-A", FIRST, "-t", 1, "-J", *flags]
    return json.loads(_client_of(lab, server, client))["end"]["sum_received"]["bits_per_second"]


def _ucx(lab, transports, test, size, iterations):
    """The mean time of one message."""
    program = [
        "env",
        f"UCX_TLS={transports}",
        "UCX_NET_DEVICES=lo",
        "UCX_WARN_UNUSED_ENV_VARS=n",
        "ucx_perftest",
        "-p",
        PORT,
    ]
    flags = ["-t", test, "-s", size, "-n", iterations, "-w", iterations // 10, "-f", "-v"]
    output = _client_of(lab, [*program, "-c", SECOND], [*program, "127.0.0.1", "-c", FIRST, *flags])
    overall_messages_per_s = output.strip().splitlines()[-1].split(",")[-1]
    return 1 / float(overall_messages_per_s)


def ucx_latency(lab, transports):
    return _ucx(lab, transports, "tag_lat", 8, 50_000 if transports == "tcp" else 2_000_000)


def ucx_bandwidth(lab, size):
    return size * 8 / _ucx(lab, "sm", "tag_bw", size, 2000)


def netpipe(lab, btl, size, *flags):
    """The time of one message, from the rate: NetPIPE prints times with too few digits."""
    settings = {
        "pml": "ob1",
        "btl": f"self,{btl}",
        "btl_tcp_if_include": "lo",
        "oob_tcp_if_include": "lo",
    }
    command = [
        *["timeout", 60, "mpirun.openmpi", "--allow-run-as-root", "-n", 2, "--bind-to", "core"],
        *(word for pair in settings.items() for word in ("--mca", *pair)),
        *["NPopenmpi", "-l", size, "-u", size, "-p", 0, "-o", "netpipe.out", *flags],
    ]
    subprocess.run(lab.command(command), check=True, capture_output=True)
    _, mebibits_per_s, _ = re.findall(r"\S+", (lab["a"].home / "netpipe.out").read_text())
    return size * 8 / (float(mebibits_per_s) * 2**20)
