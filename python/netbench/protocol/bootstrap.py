"""The first code to run on a host: it finds or downloads the agent, and starts it.

The controller passes this file's text to `python -c`, so it cannot import netbench at the top. Its
status lines start with `MARKER`, which distinguishes them from login banners.
"""

from __future__ import annotations

import hashlib
import json
import os
import select
import sys
from typing import Any

MARKER = "@netbench@"
# Under Slurm, this variable holds "port:token" for connecting to the controller.
CALLBACK = "NETBENCH_CALLBACK"
# In a container, this variable holds the tag that is in the names of the run's temporary files.
CONTAINER_TAG = "NETBENCH_CONTAINER_TAG"
COMPILED_DIGESTS = f"compiled.{sys.implementation.cache_tag}.json"
MAX_UNUSED_DAYS = 30
READ_TIMEOUT_SECONDS = 25
PR_SET_CHILD_SUBREAPER = 36
# The workers die with the agent, and the process that removes their files takes a moment longer.
REAP_SECONDS = 1.5
# A module that replaces itself with the extension, which Python cannot import from a zip file.
EXTENSION_LOADER = """
import importlib.machinery, importlib.util, sys
loader = importlib.machinery.ExtensionFileLoader(__name__, {path!r})
module = importlib.util.module_from_spec(importlib.util.spec_from_loader(__name__, loader))
sys.modules[__name__] = module
loader.exec_module(module)
"""


def send_status(keyword: str, detail: str = "") -> None:
    os.write(1, f"\n{MARKER} {keyword} {' '.join(detail.split())}\n".encode(errors="replace"))


def receive(length: int) -> bytes:
    """Reads exactly `length` bytes from the controller. Exits on a timeout or end of input."""
    data = bytearray()
    while len(data) < length:
        is_readable = select.select([0], [], [], READ_TIMEOUT_SECONDS)[0]
        chunk = os.read(0, length - len(data)) if is_readable else b""
        if not chunk:
            sys.exit(1)
        data += chunk
    return bytes(data)


def download() -> bytes:
    send_status("send")
    return receive(int(receive(16)))


def connect_to_controller(port: str, token: str) -> None:
    """Connects to the machine that runs srun, and makes that socket stdin and stdout."""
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
        send_status("no-callback", f"{address}, port {port}: {error.strerror or error}")
        sys.exit(1)


def cache_roots() -> list[str]:
    """Returns the directories in which the agent may be cached, in order of preference."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    fallbacks = (os.environ.get("TMPDIR") or "/tmp", "/dev/shm")
    return [
        f"{home}/netbench/agent",
        *(f"{fallback}/netbench-{os.getuid()}" for fallback in fallbacks),
    ]


def is_private(directory: str) -> bool:
    """Returns whether the path is a real directory that only this user can access."""
    status = os.lstat(directory)
    # The mask keeps the file type and the group's and others' permissions. 0o040000 is S_IFDIR.
    return status.st_uid == os.getuid() and status.st_mode & 0o170077 == 0o040000


def has_files(directory: str, files: dict[str, str]) -> bool:
    """Returns whether the directory has all of `files`, a map from name to SHA-256 digest."""
    for name, digest in files.items():
        try:
            with open(f"{directory}/{name}", "rb") as file:
                if hashlib.sha256(file.read()).hexdigest() != digest:
                    return False
        except OSError:
            return False
    return True


def is_compiled(directory: str) -> bool:
    """Returns whether the .pyc files, which are what Python runs, match their saved digests."""
    try:
        with open(f"{directory}/{COMPILED_DIGESTS}") as file:
            return has_files(directory, dict(json.load(file)))
    except (OSError, ValueError, TypeError):
        return False


def compile_all(directory: str, files: dict[str, str]) -> None:
    """Compiles the agent's sources and saves the digests of the .pyc files."""
    import py_compile

    digests = {}
    for source in (f"{directory}/{name}" for name in files if name.endswith(".py")):
        # Unlike a timestamp, a hash stays valid when another host unpacks the same files.
        mode = py_compile.PycInvalidationMode.CHECKED_HASH
        compiled = py_compile.compile(source, doraise=True, invalidation_mode=mode)
        with open(str(compiled), "rb") as file:
            digests[os.path.relpath(file.name, directory)] = hashlib.sha256(file.read()).hexdigest()
    write_atomically(f"{directory}/{COMPILED_DIGESTS}", json.dumps(digests).encode())


def write_atomically(path: str, data: bytes) -> None:
    # Hosts that share a home directory may write the same file at the same moment.
    temporary = f"{path}.{os.urandom(8).hex()}"
    os.makedirs(os.path.dirname(path), exist_ok=True)
    try:
        with open(temporary, "wb") as file:
            file.write(data)
        os.replace(temporary, path)
    finally:
        if os.path.exists(temporary):
            os.unlink(temporary)


def unpack(archive: bytes, directory: str) -> None:
    """Extracts the agent into `directory`, after deleting cached versions that are long unused."""
    import io
    import shutil
    import time
    import zipfile

    for cached in os.scandir(os.path.dirname(directory)):
        if time.time() - cached.stat().st_mtime > MAX_UNUSED_DAYS * 86400:
            shutil.rmtree(cached.path, ignore_errors=True)
    with zipfile.ZipFile(io.BytesIO(archive)) as bundle:
        for name in bundle.namelist():
            write_atomically(f"{directory}/{name}", bundle.read(name))


def install(manifest: dict[str, Any]) -> str:
    """Returns a private directory with the controller's agent, downloading it if necessary."""
    archive = b""
    problems = []
    for root in cache_roots():
        directory = f"{root}/{manifest['digest']}"
        try:
            os.makedirs(root, mode=0o700, exist_ok=True)
            if not is_private(root):
                raise OSError("it is not private to this user")
            if os.statvfs(root).f_flag & getattr(os, "ST_NOEXEC", 0):
                raise OSError("it is mounted noexec")
            if not has_files(directory, manifest["files"]):
                archive = archive or download()
                unpack(archive, directory)
            if not is_compiled(directory):
                compile_all(directory, manifest["files"])
            os.utime(directory)
            return directory
        except OSError as error:
            problems.append(f"{root}: {error.strerror or error}")
    send_status("no-cache", "; ".join(problems))
    sys.exit(1)


def call_libc(function: str, *arguments: object) -> int:
    """Returns a C function's result, or -1 if this Python has no ctypes or its libc no such one."""
    try:
        import ctypes

        return int(getattr(ctypes.CDLL(None), function)(*arguments))
    except (ImportError, AttributeError):
        return -1


def new_memory_file() -> str:
    """Returns the path of a file in memory, which other processes can open until this one exits."""
    # Python builds for old C libraries, such as conda's, lack os.memfd_create.
    create = getattr(os, "memfd_create", lambda name, flags: call_libc("memfd_create", name, flags))
    close_on_exec = 1
    if (descriptor := create(b"netbench", close_on_exec)) < 0:
        raise OSError("memfd_create is not available")
    return f"/proc/{os.getpid()}/fd/{descriptor}"


def install_in_memory(manifest: dict[str, Any]) -> str:
    """Returns a zip file in memory with the controller's agent, or else the result of `install`.

    This leaves nothing in a container, and works even if it has no writable directory.
    """
    import io
    import zipfile

    try:
        package, extension = new_memory_file(), new_memory_file()
    except OSError:
        return install(manifest)
    with zipfile.ZipFile(io.BytesIO(download())) as bundle, zipfile.ZipFile(package, "w") as copy:
        for name in bundle.namelist():
            if name.endswith(".py"):
                copy.writestr(name, bundle.read(name))
            else:
                with open(extension, "wb") as file:
                    file.write(bundle.read(name))
        copy.writestr("netbench/_core.py", EXTENSION_LOADER.format(path=extension))
    return package


def fork_under_reaper() -> None:
    """Returns in a child process. The parent reaps orphans, and exits soon after the child.

    A container's PID 1 is often `sleep`, which would keep every killed rank as a zombie. And if the
    agent were PID 1 itself, the kernel would not deliver its watchdog's SIGKILL.
    """
    import contextlib
    import time

    call_libc("prctl", PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    if (agent := os.fork()) == 0:
        return
    while (exited := os.wait())[0] != agent:
        pass
    deadline = time.monotonic() + REAP_SECONDS
    with contextlib.suppress(ChildProcessError):
        while time.monotonic() < deadline:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                time.sleep(0.01)
    os._exit(1 if exited[1] else 0)


def installed_locations() -> list[str]:
    """Returns the directories with netbench, on sys.path or behind a `netbench` command."""
    import glob

    directories = [*os.get_exec_path(), os.path.expanduser("~/.local/bin")]
    commands = filter(os.path.exists, (f"{directory}/netbench" for directory in directories))
    prefixes = (os.path.dirname(os.path.dirname(os.path.realpath(path))) for path in commands)
    patterns = (f"{glob.escape(prefix)}/lib/python3*/site-packages" for prefix in prefixes)
    candidates = [
        *sys.path,
        *(directory for pattern in patterns for directory in glob.glob(pattern)),
    ]
    return [directory for directory in candidates if os.path.isdir(f"{directory}/netbench/agent")]


def import_netbench(directory: str) -> str | None:
    """Imports only netbench from a directory. Returns the error, or None on success."""
    sys.path.insert(0, directory)
    try:
        __import__("netbench._core")
    except ImportError as error:
        sys.modules.pop("netbench", None)
        return str(error)
    finally:
        del sys.path[0]
    return None


def find_agent(manifest: dict[str, Any]) -> str | None:
    """Imports the controller's build, or else an installed netbench with the same source.

    Returns None on success, or the reason why neither can be used.
    """
    system = os.uname()
    problem = f"it runs {system.sysname} on {system.machine}, unlike the controller"
    if [system.sysname, system.machine] == manifest["platform"]:
        location = (install_in_memory if CONTAINER_TAG in os.environ else install)(manifest)
        if not (error := import_netbench(location)):
            return None
        problem = f"the controller's build does not load there ({error})"
    # The files at the top of the package differ between installations.
    source = {name: digest for name, digest in manifest["files"].items() if name.count("/") > 1}
    installed = f"neither {sys.executable} nor the PATH has netbench"
    for directory in installed_locations():
        if not has_files(directory, source):
            installed = f"the netbench in {directory} is a different version"
        elif error := import_netbench(directory):
            installed = f"the netbench in {directory} does not load ({error})"
        elif manifest["version"] != sys.modules["netbench._core"].VERSION:
            return f"{problem}, and the netbench in {directory} is a different version"
        else:
            return None
    return f"{problem}, and {installed}"


def main() -> None:
    # `python -c` searches the working directory first, which may hold an unrelated `netbench`.
    if sys.path[0] == "":
        del sys.path[0]
    if CALLBACK in os.environ:
        connect_to_controller(*os.environ.pop(CALLBACK).split(":"))
    send_status("hello")
    # Each message from the controller starts with its length, as 16 decimal digits.
    manifest = json.loads(receive(int(receive(16))))
    if problem := find_agent(manifest):
        send_status("not-installed", problem)
        sys.exit(1)
    if CONTAINER_TAG in os.environ:
        fork_under_reaper()
    from netbench.agent import router

    send_status("ready")
    router.serve()


if __name__ == "__main__":
    main()
