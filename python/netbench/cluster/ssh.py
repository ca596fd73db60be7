"""Reaching a host with the system's ssh, so that the user's config, keys and jump hosts apply."""

import functools
import os
import pwd
import re
import socket
import subprocess
from pathlib import Path

from ..agent import programs
from ..model.targets import HostSpec

CONNECT_SECONDS = 8


def destination(host: HostSpec) -> list[str]:
    user = ["-l", host.user] if host.user else []
    port = ["-p", str(host.port)] if host.port else []
    return [*user, *port, "--", host.address]


def command(host: HostSpec, remote: str) -> list[str]:
    settings = (
        "BatchMode=yes",
        f"ConnectTimeout={CONNECT_SECONDS}",
        # An ssh whose controller was killed must not wait for ever on a cut link, and a config's
        # shorter patience would take a saturated link for a cut one.
        "ServerAliveInterval=2",
        "ServerAliveCountMax=13",
        # A config written for logging in may ask for these, and each would spoil the channel.
        "RemoteCommand=none",
        "ClearAllForwardings=yes",
    )
    return ["ssh", "-T", "-x", *(f"-o{one}" for one in settings), *destination(host), remote]


def is_this_machine(settings: dict[str, str]) -> bool:
    """Whether ssh would only lead back here, as the same user."""
    is_proxied = "proxyjump" in settings or "proxycommand" in settings
    if is_proxied or settings["port"] != "22" or settings["user"] != own_user():
        return False
    name, own = settings["hostname"].lower(), socket.gethostname().lower()
    if name in ("localhost", own, own.partition(".")[0], f"{own}.local"):
        return True
    try:
        found = socket.getaddrinfo(name, 9, type=socket.SOCK_DGRAM)
    except (OSError, UnicodeError):
        return False
    return any(_is_own(family, address) for family, _, _, _, address in found)


def _is_own(family: int, address: tuple[object, ...]) -> bool:
    # Only to one of its own addresses does a host send from that same address. Nothing is sent.
    try:
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect(address)
            return bool(probe.getsockname()[0] == address[0]) or str(address[0]).startswith("127.")
    except OSError:
        return False


def own_user() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        # As in a container that is run with any uid.
        return os.environ.get("USER", "")


def settings_for(host: HostSpec) -> dict[str, str]:
    """What the user's ssh config makes of a host."""
    given = {
        "hostname": host.address,
        "port": str(host.port or 22),
        "user": host.user or own_user(),
    }
    try:
        answer = programs.run(["ssh", "-G", *destination(host)], timeout=3)
    except (OSError, subprocess.TimeoutExpired):
        return given
    return given | dict(re.findall(r"^(\S+) (.*)$", answer.stdout, re.MULTILINE))


@functools.cache
def known_names() -> list[str]:
    """Host names that this machine has heard of, to suggest in place of a misspelt one."""
    sources = {
        "/etc/hosts": r"^[0-9a-f.:]+\s+([^#\n]+)",
        "~/.ssh/config": r"^\s*Host\s+([^#\n]+)",
        "~/.ssh/known_hosts": r"^(\w\S*)",
    }
    names = []
    for path, pattern in sources.items():
        try:
            text = Path(path).expanduser().read_text(errors="replace")
        except (OSError, RuntimeError):
            continue
        for found in re.findall(pattern, text, re.MULTILINE | re.IGNORECASE):
            names += [name for name in re.split(r"[\s,]+", found) if re.fullmatch(r"[\w.-]+", name)]
    return names
