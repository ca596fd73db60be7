"""Works with the names of containers and images."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import takewhile

# Names that have fewer letters in common share them by chance.
MIN_STEM = 3


def repository(image: str) -> str:
    """Returns the last part of an image's name, without its tag or digest."""
    return re.sub(r"@.*|:[^/]*$", "", image).rpartition("/")[2]


def canonical(image: str) -> str:
    """Returns an image's name without the parts that Podman adds and Docker leaves out."""
    return re.sub(r"^(?:localhost/|docker\.io/(?:library/)?)|:latest$", "", image)


def selects(patterns: str, name: str) -> bool:
    """Returns whether a value of `--container` selects the container of this name."""
    return any(fnmatchcase(name, pattern) for pattern in patterns.split(","))


def common_glob(names: Sequence[str]) -> str:
    """Returns a value of `--container` for them all, such as job, node-* or head,worker."""
    return _candidates(names)[0] if all(names) else "*"


def exclusive_glob(wanted: Mapping[str, str], running: Mapping[str, Sequence[str]]) -> str | None:
    """Returns a value of `--container` that selects only the wanted container on each host.

    Both arguments are keyed by host.
    """
    for patterns in _candidates(list(wanted.values())):
        if all(
            [name for name in running[host] if selects(patterns, name)] == [container]
            for host, container in wanted.items()
        ):
            return patterns
    return None


def _candidates(names: Sequence[str]) -> list[str]:
    """Returns values of `--container` that select all the names, from the widest on."""
    prefix = _common_start(names)
    suffix = _common_start([name[len(prefix) :][::-1] for name in names])[::-1]
    # A recipe's random number changes at its next start, so no digit of it is kept.
    head, tail = prefix.rstrip("0123456789"), suffix.lstrip("0123456789")
    listed = ",".join(dict.fromkeys(names))
    if len(set(names)) == 1 or len(head + tail) < MIN_STEM:
        return [listed]
    return [f"{head}*{tail}", f"{head}[0-9]*{tail}", listed]


def _common_start(names: Sequence[str]) -> str:
    shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))
    return "".join(letters[0] for letters in shared)
