"""Reads what `ssh -v` printed during a login."""

from __future__ import annotations

import re

from .masking import last_lines
from .messages.survey import Login

# What `ssh -v` adds to the usual output.
VERBOSE_LINE = re.compile(
    r"^(debug\d|OpenSSH_|Authenticated (to|using) |Transferred: |Bytes per second: ).*\n?", re.M
)
# What `ssh -v` prints for a login that should not be repeated, with the reason.
OBSTACLES = {
    r"Executing proxy (dialer )?command": "it goes through a jump host or a proxy",
    r"Server accepts key: .*(-SK |cardno:| token\b)": "it uses a hardware key",
    r"with partial success|Authenticat.*(keyboard-interactive|password)[\")]": (
        "it needs more than a key"
    ),
}


def describe_login(printed: str, seconds: float, fault: str | None, detail: str) -> Login:
    obstacles = (why for pattern, why in OBSTACLES.items() if re.search(pattern, printed))
    return Login(
        fault=fault,
        detail=detail,
        output=last_lines(VERBOSE_LINE.sub("", printed).encode(), 4096).decode().strip(),
        seconds=seconds,
        obstacle=next(obstacles, None),
    )
