"""The flags' names and help. Their values stay text until `plan.options` reads them."""

from pathlib import Path
from typing import Annotated, Any

import typer


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False)


Text = str | None
# Such a flag may be repeated, as well as hold commas.
Texts = list[str] | None

Hosts = Annotated[Texts, _option("A,B", "ssh names, addresses, user@host:port or node[01-16].")]
Hostfile = Annotated[Text, _option("FILE", "An Open MPI, MPICH or DGL host file.")]
Iface = Annotated[
    Texts,
    _option(
        "NAMES",
        "Names or globs, a:eth0,b:eth1, a subnet, or fastest. "
        "Default: every wired link that the hosts share.",
    ),
]
Transport = Annotated[
    Texts,
    _option(
        "NAMES",
        "tcp, rdma, shm, cma, mpi, mpi-tcp, mpi-vader, mpi-cma, nccl, torch-gloo, torch-nccl. "
        "Default: all that can run, except mpi and torch.",
    ),
]
JudgedBy = Annotated[
    Texts, _option("rdma|tcp", "Default: rdma where it works, with tcp beside it.")
]
Pairs = Annotated[
    Text,
    _option(
        "all|ring|sample", "Which pairs of hosts to test. Default: all, or above 32 hosts a sample."
    ),
]
Pattern = Annotated[
    Texts,
    _option(
        "NAMES",
        "pingpong, stream, bidir, allreduce, allgather, reducescatter, broadcast, alltoall. "
        "Default: pingpong,stream,allreduce.",
    ),
]
Sizes = Annotated[
    Texts,
    _option(
        "8:64M",
        "A range that doubles (8:64M) or a list (8,4K,1M). Default: 8:64M, as far as a message "
        "takes under a quarter of a second.",
    ),
]
Streams = Annotated[
    Text, _option("N|auto", "Parallel TCP connections or RDMA queue pairs. Default: auto.")
]
Mode = Annotated[Text, _option("copy|zerocopy", "Whether TCP's sender copies. Default: copy.")]
Ranks = Annotated[
    Text, _option("N", "Ranks on each host, for collectives. Default: 1, or 2 within a host.")
]
Dtype = Annotated[Text, _option("TYPE", "float32 (the default), float16 or bfloat16.")]
Device = Annotated[
    Text, _option("cpu|cuda", "Where the buffers live. Default: cpu, and cuda for NCCL.")
]
MpiArg = Annotated[Texts, _option("ARGS", "Passed on to mpirun, such as '--mca btl_tcp_links 4'.")]
Expect = Annotated[Texts, _option("RATE", "The line rate that you paid for: 200G, or qsfp0=100G.")]
Min = Annotated[
    Text, _option("PERCENT", "The share of its ceiling at which a link passes. Default: 90%.")
]
Time = Annotated[
    Text, typer.Option("--time", metavar="50ms", help="Measuring time per point. Default: 50ms.")
]
Duration = Annotated[
    Text, _option("TIME", "Then keep the links loaded for this long, such as 30m.")
]
Log = Annotated[Text, _option("FILE", "Explain a failed job's log. - is standard input.")]
Launcher = Annotated[
    Text,
    _option(
        "ssh|slurm|CMD",
        "How to reach the hosts: ssh, one srun, or a command such as 'docker exec -i {host}'. "
        "Default: ssh, or with no hosts inside a Slurm allocation, slurm on its nodes.",
    ),
]
Python = Annotated[
    Text, _option("PATH", "The hosts' Python. Default: this one's path, or else any.")
]
ShellInit = Annotated[
    Text, _option("COMMAND", "Run on each host first, such as to activate conda.")
]
Config = Annotated[
    Text,
    _option(
        "FILE",
        "Options from a TOML file or a preset (quick, latency, full, qsfp, dgx-spark). Flags win.",
    ),
]
Name = Annotated[Text, _option("LABEL", "A label for the run.")]
Out = Annotated[Text, _option("FILE", "The file or folder for the run. Default: results/.")]
Force = Annotated[bool, typer.Option("--force", help="Overwrite what --out names.")]
Json = Annotated[
    bool, typer.Option("--json", help="Print the run, and nothing else, on standard output.")
]
Redact = Annotated[
    bool, typer.Option("--redact", help="Replace host and user names, and addresses.")
]
Results = Annotated[
    Path, typer.Option("--results", metavar="FOLDER", help="Where the stored runs are.")
]
Export = Annotated[
    Path | None,
    _option(
        "FILE",
        "Write to this file. Default: a page goes to the results' folder, and the rest to "
        "standard output.",
    ),
]
