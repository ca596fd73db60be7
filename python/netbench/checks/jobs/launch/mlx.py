"""The launch command for MLX's ring backend."""

import itertools
import json
import posixpath

from ....model.inventory import Host
from ....model.topology import JobLinks
from ... import shell_syntax
from .spec import LaunchSpec, Lines, command_line_with_file, file_path

HOSTFILE = "netbench-mlx.json"
# mlx.launch starts a rank without ssh only if its host is written exactly like this.
LOCAL_HOST = "127.0.0.1"
# As in mlx.launch, the ranks' TCP ports count up from this one.
FIRST_PORT = 32323


def mlx(job: LaunchSpec) -> Lines:
    """Returns a command that writes MLX's hostfile and starts every rank from the first host.

    A rank listens on its `ips`, and the previous rank connects to them.
    """
    assert job.ring
    if job.first.container:
        return _without_ssh(job, job.ring)
    hosts, paths = {host.name: host for host in job.hosts}, job.ring.sockets
    ranks = [
        {
            "ssh": LOCAL_HOST if hosts[name] is job.first else _ssh_destination(hosts[name]),
            "ips": [path.addresses[name] for path in paths],
        }
        for name in paths[0].hosts
    ]
    launch = "mlx.launch", "--backend", "ring", "--hostfile", HOSTFILE
    line = command_line_with_file(job.first, HOSTFILE, [json.dumps(ranks)], {}, *launch)
    return {job.first.name: f"{line} --env {_path_setting(job)} --"}


def _without_ssh(job: LaunchSpec, ring: JobLinks) -> Lines:
    """Returns a command for each host's rank, with the variables that mlx.launch would give it.

    mlx.launch would log in to the hosts themselves, and not to their containers.
    """
    hosts, ports = {host.name: host for host in job.hosts}, itertools.count(FIRST_PORT)
    names, file = ring.sockets[0].hosts, file_path(job.first, HOSTFILE)
    endpoints = [
        [f"{path.addresses[name]}:{next(ports)}" for path in ring.sockets] for name in names
    ]
    return {
        name: command_line_with_file(
            hosts[name],
            file,
            [json.dumps(endpoints)],
            {"MLX_HOSTFILE": file, "MLX_RANK": str(rank)},
        )
        for rank, name in enumerate(names)
    }


def _ssh_destination(host: Host) -> str:
    """Returns the host's login as one word, since mlx.launch passes no options to ssh."""
    network = host.network
    name, user = network.called or host.name, network.called_user
    login = f"{user}@" if user else ""
    if not network.called_port:
        return login + name
    return f"ssh://{login}{f'[{name}]' if ':' in name else name}:{network.called_port}"


def _path_setting(job: LaunchSpec) -> str:
    """Returns a shell word that sets the ranks' PATH, so that they find the Python that has MLX.

    A command that is run over ssh does not activate the user's virtual environment.
    """
    commands = (host.launchers.commands.get("mlx.launch", "") for host in job.hosts)
    directories = filter(None, dict.fromkeys(map(posixpath.dirname, commands)))
    prefix = "".join(f"{directory}:" for directory in directories)
    return shell_syntax.of(job.first.shell).word(f"PATH={prefix}") + '"$PATH"'
