"""Finds the running containers and the local images, and the signs that one is a job's."""

from __future__ import annotations

import glob
import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from ...protocol import programs
from ...protocol.messages.libraries import SEARCH_SECONDS, Location
from ..linux import read
from ..linux.container import ENGINE_OF_MONITOR
from . import environments, packages, process_table, signs
from .process_table import RunningContainer

# Short enough that what /proc shows can still be reported after an engine has hung.
ENGINE_SECONDS = SEARCH_SECONDS / 2
PODMAN_CONFIGS = ("/etc/containers/storage.conf", "~/.config/containers/storage.conf")
PODMAN_STORES = ("/var/lib/containers/storage", "~/.local/share/containers/storage")
# NVIDIA's CUDA images set NCCL_VERSION, but have no Python for netbench to run on.
WITHOUT_PYTHON = "nvidia/cuda:"
IN_CONTAINER = (*environments.OUTSIDE_HOME, "/root/*", "/root/*/envs/*", "/root/.venv")


class EngineError(OSError):
    """Docker or Podman gave no answer. Its text is netbench's own, never the engine's."""


def searches() -> dict[str, Callable[[], Iterable[Location]]]:
    """Returns searches by description, one for each engine so that a hung one blocks no other."""
    return {
        f"{engine}'s {what}": partial(find, engine)
        for engine in ENGINE_OF_MONITOR.values()
        if shutil.which(engine)
        for what, find in (("containers", _containers), ("images", _images))
    }


def _ask(engine: str, *arguments: str) -> str:
    """Returns the engine's output, or raises EngineError."""
    try:
        result = programs.run([engine, *arguments], timeout=ENGINE_SECONDS)
    except subprocess.TimeoutExpired:
        raise EngineError(f"{engine} did not answer in {ENGINE_SECONDS:.0f} s") from None
    # `inspect` fails if one of several containers has just ended, but still describes the others.
    if result.returncode and not result.stdout.strip("[] \n"):
        if "permission denied" in result.stderr.lower():
            raise PermissionError(f"this user may not use {engine}")
        raise EngineError(f"{engine} {arguments[0]} failed")
    return str(result.stdout)


def _is_in_use(engine: str) -> bool:
    """Returns whether an engine may be asked. Any request would start dockerd, or set Podman up."""
    if engine == "docker":
        names = {process.name for process in process_table.on_host()}
        return not names.isdisjoint(("dockerd", "containerd-shim")) or os.path.exists(
            "/run/docker.pid"
        )
    configs = "\n".join(read(os.path.expanduser(path)) or "" for path in PODMAN_CONFIGS)
    configured = re.findall(r'^\s*(?:graphroot|rootless_storage_path)\s*=\s*"(.+)"', configs, re.M)
    stores = (
        os.path.expandvars(os.path.expanduser(path)) for path in (*PODMAN_STORES, *configured)
    )
    indexes = (path for store in stores for path in glob.glob(f"{store}/*-images/images.json"))
    return any(os.access(index, os.W_OK) for index in indexes)


def _containers(engine: str) -> Iterator[Location]:
    seen = {
        identity: container
        for identity, container in process_table.in_containers().items()
        if container.engine == engine
    }
    details, failure = [], None
    try:
        is_own = any(container.owner == os.geteuid() for container in seen.values())
        if (is_own or _is_in_use(engine)) and (running := _ask(engine, "ps", "-q").split()):
            details = json.loads(_ask(engine, "container", "inspect", *running))
    except OSError as error:
        failure = error
    # These are the containers that the engine would not list. sudo can reach only root's.
    listed = {entry["Id"] for entry in details}
    for identity, container in seen.items():
        if identity not in listed and container.owner in (0, os.geteuid()):
            location = _describe(engine, {}, container)
            location["needs_sudo"] = container.owner != os.geteuid() and not isinstance(
                failure, EngineError
            )
            yield location
    # Every name is reported before any container is entered, which could take until the deadline.
    located = [_describe(engine, entry, seen.get(entry["Id"])) for entry in details]
    yield from located
    for entry, location in zip(details, located):
        if (files := _files_inside(location, entry, seen.get(entry["Id"]))) is not None:
            _add_libraries(location, files, _prefixes_on_path(entry))
    # If only the socket is denied, /proc has shown every container, unless it has hidepid.
    if failure and (isinstance(failure, EngineError) or 1 not in process_table.everything()):
        raise failure


def _device(entry: dict[str, Any], running: RunningContainer | None) -> str | None:
    settings = entry.get("HostConfig") or {}
    devices = [settings.get(key) for key in ("Devices", "DeviceRequests", "Binds")]
    return signs.device(json.dumps(devices) + (running.mounts if running else ""))


def _is_idle(running: RunningContainer | None) -> bool:
    return running is not None and signs.is_idle([process.name for process in running.processes])


def _can_hold_job(entry: dict[str, Any], running: RunningContainer | None) -> bool:
    """Returns False for an ordinary service, which can have a job's name or even its libraries."""
    has_host_network = (entry.get("HostConfig") or {}).get("NetworkMode") == "host"
    return has_host_network or _is_idle(running) or bool(_device(entry, running))


def _command_lines(running: RunningContainer | None) -> list[list[str]]:
    return [process_table.arguments(each.pid) for each in running.processes] if running else []


def _describe(engine: str, entry: dict[str, Any], running: RunningContainer | None) -> Location:
    """Describes a container from the engine's `inspect` entry and from /proc, if it has either."""
    config = entry.get("Config") or {}
    name, image = entry.get("Name", "").lstrip("/"), config.get("Image", "")
    found = {"process": signs.job_program(_command_lines(running))}
    if _can_hold_job(entry, running):
        found["variable"] = signs.job_variable(config.get("Env") or [])
        found["image"] = image if signs.is_job_image(image) else None
        found["name"] = name if signs.is_job_name(name) else None
        # A monitor or a media server has the GPU too, but is not idle.
        found["device"] = _device(entry, running) if _is_idle(running) else None
    present = {kind: value for kind, value in found.items() if value}
    return Location(kind="container", engine=engine, name=name, signs=present)


def _prefixes_on_path(entry: dict[str, Any]) -> list[str]:
    paths = (
        item[len("PATH=") :] for item in entry["Config"].get("Env") or [] if item[:5] == "PATH="
    )
    return packages.prefixes_on(next(paths, ""))


def _files_inside(
    location: Location, entry: dict[str, Any], running: RunningContainer | None
) -> list[str] | None:
    """Lists the files of a container's Pythons and libraries, or returns None if it cannot."""
    directories = (os.path.dirname(program) for program, *_ in _command_lines(running))
    prefixes = dict.fromkeys(
        [
            *packages.prefixes_on(":".join(directories)),
            *_prefixes_on_path(entry),
            *packages.SYSTEM_PREFIXES,
            "/root/.local",
            *(mount["Destination"] for mount in entry.get("Mounts") or []),
        ]
    )
    root = f"/proc/{running.processes[0].pid}/root" if running else ""
    if os.access(root, os.R_OK) and (location["signs"] or _can_hold_job(entry, running)):
        globs = [*map(glob.escape, prefixes), *IN_CONTAINER]
        return [path for each in globs for path in packages.files_under(each, root)]
    if not location["signs"]:
        return None
    # Only a container that is already likely is entered, and only to list file names.
    script = f"""
        for prefix in {" ".join([*map(shlex.quote, prefixes), *IN_CONTAINER])}; do
            for file in {" ".join(f'"$prefix"/{pattern}' for pattern in packages.PATTERNS)}; do
                [ ! -e "$file" ] || echo "$file"
            done
        done"""
    try:
        return _ask(location["engine"], "exec", entry["Id"], "sh", "-c", script).splitlines()
    except OSError:
        return None


def _add_libraries(location: Location, files: list[str], on_path: list[str]) -> None:
    """Adds the libraries among a container's files, and the Python that has them."""
    has_mpirun = any(f"{prefix}/bin/mpirun" in files for prefix in (*on_path, "/usr"))
    pythons = packages.libraries_by_python(dict.fromkeys(files), has_mpirun)
    if not pythons:
        # netbench could not run there.
        location["signs"] = {}
        return
    # Of equals, the first is the one that is running, or else the one that the PATH leads to.
    best = max(pythons, key=lambda python: ("torch" in pythons[python], bool(pythons[python])))
    location["libraries"] = pythons[best]
    if pythons[best]:
        location["signs"]["library"] = pythons[best][0]
        found_first = (
            python
            for prefix in on_path
            for python in pythons
            if python.startswith(f"{prefix}/bin/")
        )
        location["python"] = None if best == next(found_first, None) else best


def _images(engine: str) -> Iterator[Location]:
    """Yields the likely images, newest first."""
    try:
        identities = _ask(engine, "images", "-q").split() if _is_in_use(engine) else []
    except PermissionError:
        return
    if not identities:
        return
    for entry in json.loads(_ask(engine, "image", "inspect", *dict.fromkeys(identities))):
        variable = signs.job_variable((entry.get("Config") or {}).get("Env") or [])
        for tag in entry.get("RepoTags") or []:
            found = {"variable": variable, "image": signs.is_job_image(tag) and tag}
            if any(found.values()) and WITHOUT_PYTHON not in tag:
                likely = {kind: str(value) for kind, value in found.items() if value}
                yield Location(kind="image", engine=engine, name=tag, signs=likely)
