"""The first code on a host: it finds or fetches the agent, and starts it.

The controller passes this file's text to `python -c`, so it can import nothing of netbench's
beforehand. Its lines to the controller start with a marker, which sets them apart from banners.
"""

from __future__ import annotations

import hashlib
import json
import os
import select
import sys
from typing import Any

MARKER = "@netbench@"
# Under Slurm: the port and token with which to call the controller back.
CALLBACK = "NETBENCH_CALLBACK"
COMPILED = f"compiled.{sys.implementation.cache_tag}.json"
UNUSED_DAYS = 30
SILENCE_SECONDS = 25


def tell(word: str, detail: str = "") -> None:
    os.write(1, f"\n{MARKER} {word} {' '.join(detail.split())}\n".encode(errors="replace"))


def receive(length: int) -> bytes:
    data = bytearray()
    while len(data) < length:
        is_heard = select.select([0], [], [], SILENCE_SECONDS)[0]
        piece = os.read(0, length - len(data)) if is_heard else b""
        if not piece:
            sys.exit(1)
        data += piece
    return bytes(data)


def call_back(port: str, token: str) -> None:
    """Makes a connection to the machine that srun runs on this process's input and output."""
    import socket

    address = os.environ.get("SLURM_LAUNCH_NODE_IPADDR", "")
    try:
        with socket.create_connection((address, int(port)), timeout=8) as channel:
            channel.settimeout(None)
            channel.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            channel.sendall(f"{token} {os.environ['SLURMD_NODENAME']}\n".encode())
            os.dup2(channel.fileno(), 0)
            os.dup2(channel.fileno(), 1)
    except OSError as error:
        tell("no-callback", f"{address}, port {port}: {error.strerror or error}")
        sys.exit(1)


def cache_roots() -> list[str]:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    spares = (os.environ.get("TMPDIR") or "/tmp", "/dev/shm")
    return [f"{home}/netbench/agent", *(f"{spare}/netbench-{os.getuid()}" for spare in spares)]


def is_private(folder: str) -> bool:
    status = os.lstat(folder)
    return status.st_uid == os.getuid() and status.st_mode & 0o170077 == 0o040000


def holds(folder: str, files: dict[str, str]) -> bool:
    for name, digest in files.items():
        try:
            with open(f"{folder}/{name}", "rb") as file:
                if hashlib.sha256(file.read()).hexdigest() != digest:
                    return False
        except OSError:
            return False
    return True


def is_compiled(folder: str) -> bool:
    """Python runs the compiled files, so their hashes were noted when they were made."""
    try:
        with open(f"{folder}/{COMPILED}") as file:
            return holds(folder, dict(json.load(file)))
    except (OSError, ValueError, TypeError):
        return False


def compile_all(folder: str, files: dict[str, str]) -> None:
    import py_compile

    digests = {}
    for source in (f"{folder}/{name}" for name in files if name.endswith(".py")):
        # Unlike a time stamp, this stays right when another host unpacks the same files.
        mode = py_compile.PycInvalidationMode.CHECKED_HASH
        compiled = py_compile.compile(source, doraise=True, invalidation_mode=mode)
        with open(str(compiled), "rb") as file:
            digests[os.path.relpath(file.name, folder)] = hashlib.sha256(file.read()).hexdigest()
    write(f"{folder}/{COMPILED}", json.dumps(digests).encode())


def write(path: str, data: bytes) -> None:
    # Hosts that share a home may be doing this at the same moment.
    draft = f"{path}.{os.urandom(8).hex()}"
    os.makedirs(os.path.dirname(path), exist_ok=True)
    try:
        with open(draft, "wb") as file:
            file.write(data)
        os.replace(draft, path)
    finally:
        if os.path.exists(draft):
            os.unlink(draft)


def unpack(archive: bytes, folder: str) -> None:
    import io
    import shutil
    import time
    import zipfile

    for other in os.scandir(os.path.dirname(folder)):
        if time.time() - other.stat().st_mtime > UNUSED_DAYS * 86400:
            shutil.rmtree(other.path, ignore_errors=True)
    with zipfile.ZipFile(io.BytesIO(archive)) as bundle:
        for name in bundle.namelist():
            write(f"{folder}/{name}", bundle.read(name))


def install(manifest: dict[str, Any]) -> str:
    """Returns a private folder that holds exactly the controller's agent."""
    archive = b""
    problems = []
    for root in cache_roots():
        folder = f"{root}/{manifest['digest']}"
        try:
            os.makedirs(root, mode=0o700, exist_ok=True)
            if not is_private(root):
                raise OSError("it is not private to this user")
            if os.statvfs(root).f_flag & getattr(os, "ST_NOEXEC", 0):
                raise OSError("it is mounted noexec")
            if not holds(folder, manifest["files"]):
                if not archive:
                    tell("send")
                    archive = receive(int(receive(16)))
                unpack(archive, folder)
            if not is_compiled(folder):
                compile_all(folder, manifest["files"])
            os.utime(folder)
            return folder
        except OSError as error:
            problems.append(f"{root}: {error.strerror or error}")
    tell("no-cache", "; ".join(problems))
    sys.exit(1)


def installations() -> list[str]:
    """Where this Python imports from, and the environment of any `netbench` command."""
    import glob

    folders = [*os.get_exec_path(), os.path.expanduser("~/.local/bin")]
    commands = filter(os.path.exists, (f"{folder}/netbench" for folder in folders))
    homes = (os.path.dirname(os.path.dirname(os.path.realpath(path))) for path in commands)
    patterns = (f"{glob.escape(home)}/lib/python3*/site-packages" for home in homes)
    found = [*sys.path, *(folder for pattern in patterns for folder in glob.glob(pattern))]
    return [folder for folder in found if os.path.isdir(f"{folder}/netbench/agent")]


def load(folder: str) -> str | None:
    """Takes netbench, and nothing else, from a folder. Returns why not, if it cannot."""
    sys.path.insert(0, folder)
    try:
        __import__("netbench._core")
    except ImportError as error:
        sys.modules.pop("netbench", None)
        return str(error)
    finally:
        del sys.path[0]
    return None


def find_agent(manifest: dict[str, Any]) -> str | None:
    """The controller's build, or else an installed one of the same source. Returns why neither."""
    system = os.uname()
    problem = f"it is {system.sysname} on {system.machine}, unlike the controller"
    if [system.sysname, system.machine] == manifest["platform"]:
        if not (error := load(install(manifest))):
            return None
        problem = f"the controller's build does not load there ({error})"
    source = {name: digest for name, digest in manifest["files"].items() if "/agent/" in name}
    installed = f"neither {sys.executable} nor the PATH has netbench"
    for folder in installations():
        if not holds(folder, source):
            installed = f"the netbench in {folder} is another version"
        elif error := load(folder):
            installed = f"the netbench in {folder} does not load ({error})"
        elif manifest["version"] != sys.modules["netbench._core"].VERSION:
            return f"{problem}, and the netbench in {folder} is another version"
        else:
            return None
    return f"{problem}, and {installed}"


def main() -> None:
    # `python -c` looks in the working directory first, where anything might be called netbench.
    if sys.path[0] == "":
        del sys.path[0]
    if CALLBACK in os.environ:
        call_back(*os.environ.pop(CALLBACK).split(":"))
    tell("hello")
    manifest = json.loads(receive(int(receive(16))))
    if problem := find_agent(manifest):
        tell("not-installed", problem)
        sys.exit(1)
    from netbench.agent import router

    tell("ready")
    router.serve()


if __name__ == "__main__":
    main()
