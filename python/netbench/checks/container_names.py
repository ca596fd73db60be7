"""Works with the names of containers and images."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import takewhile


def repository(image: str) -> str:
    """Returns the last part of an image's name, without its tag or digest."""
    return re.sub(r"@.*|:[^/]*$", "", image).rpartition("/")[2]


def canonical(image: str) -> str:
    """Returns an image's name without the parts that Podman adds and Docker leaves out."""
    return re.sub(r"^(?:localhost/|docker\.io/(?:library/)?)|:latest$", "", image)


def common_glob(names: Sequence[str]) -> str:
    """Returns the containers' one name, or a glob for them all, such as node-*."""
    name, widest, *_ = _candidate_globs(names)
    return name if len(set(names)) == 1 else widest


def exclusive_glob(wanted: Mapping[str, str], running: Mapping[str, Sequence[str]]) -> str | None:
    """Returns a name or a glob that selects only the wanted container on each host.

    Both arguments are keyed by host.
    """
    for glob in _candidate_globs(list(wanted.values())):
        if all(
            [name for name in running[host] if fnmatchcase(name, glob)] == [container]
            for host, container in wanted.items()
        ):
            return glob
    return None


def _candidate_globs(names: Sequence[str]) -> list[str]:
    """Returns the first name, and then globs for all the names, from the widest on."""
    prefix = _common_start(names)
    suffix = _common_start([name[len(prefix) :][::-1] for name in names])[::-1]
    # A recipe's random number changes at its next start, so no digit of it is kept.
    head, tail = prefix.rstrip("0123456789"), suffix.lstrip("0123456789")
    # A hyphen is literal only at the end of a set.
    columns = (
        sorted(set(letters), key=lambda c: (c == "-", c)) for letters in zip(*names, strict=False)
    )
    by_letter = "".join(each[0] if len(each) == 1 else f"[{''.join(each)}]" for each in columns)
    by_ends = f"{head}*{tail}", f"{head}[0-9]*{tail}", f"{prefix}*{suffix}"
    return [names[0], *by_ends, by_letter, f"{by_letter}*"]


def _common_start(names: Sequence[str]) -> str:
    shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))
    return "".join(letters[0] for letters in shared)
