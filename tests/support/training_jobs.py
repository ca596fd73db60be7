"""Starts a real DDP job with a DataLoader in the lab, and reads the stacks that `watch` records."""

import msgspec

from netbench.checks.stacks.samples import Profile
from netbench.model.stacks import Stacks

from . import needs
from .jobs import FOLDER
from .running_jobs import _start, _wait_until_running


def train(lab, flags="", link="cx0", per_host=1):
    """Starts `jobs/train.py` on every host. Its faults begin as this returns."""
    hosts = [host.name for host in lab.hosts for _ in range(per_host)]
    shared = f"WORLD_SIZE={len(hosts)} MASTER_ADDR=a MASTER_PORT=29500 OMP_NUM_THREADS=1"
    program = [needs.python("torch")[1], FOLDER / "train.py", "--seconds", "600", *flags.split()]
    command = [*shared.split(), f"GLOO_SOCKET_IFNAME={link}", *program]
    logs = [
        _start(lab, host, ["env", f"RANK={rank}", *command], f"train-{rank}.log")
        for rank, host in enumerate(hosts)
    ]
    _wait_until_running(logs, 1)


def profile_of(outcome):
    return Profile(msgspec.convert(outcome.run["stacks"], Stacks))


def final_locations(profile):
    """Returns what each rank was doing at the end, and in which function, in order of rank."""
    ranks = sorted(profile.stacks.ranks, key=lambda rank: rank.rank)
    locations = (profile.stay(rank.main).location for rank in ranks)
    return [(location.what, location.frame.function) for location in locations]
