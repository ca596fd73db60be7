"""A copy of a run that can be shown in public."""

import ipaddress
import re
from typing import Any

import msgspec

from ..model.evidence import Fault
from ..model.run import Run

# Words of netbench's own, or versions, which could be mistaken for a name or an address.
KEPT_FIELDS = frozenset(
    "kind status started version verdict transport pattern mode limit severity certainty code "  # noqa: SIM905
    "variant dtype device kernel firmware libraries sysctls system architecture processor".split()
)
NAMING_OPTIONS = ("hosts", "hostfile", "files", "log")
DROPPED = {"identity": "", "quotes": (), "port_id": None, "fabric": None}
_ADDRESS = re.compile(
    r"(?<![\w.])(?P<ip4>\d{1,3}(?:\.\d{1,3}){3})(?!\w|\.\d)"
    r"|(?<![\w:])(?P<mac>(?:[0-9a-f]{2}:){5,19}[0-9a-f]{2})(?![\w:])"
    r"|(?<![\w:])(?P<ip6>[0-9a-f]{0,4}(?::[0-9a-f]{0,4}){2,7})(?![\w:.]\w)",
    re.IGNORECASE,
)
_USER = re.compile(r"(?<=/home/)[^/\s:]+|(?<=/Users/)[^/\s:]+|(?<![\w.-])[\w.-]{1,64}(?=@)")


class Redactor:
    """One of these gives the same stand-ins throughout several runs."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        self._addresses: dict[str, str] = {}
        self._pattern = re.compile(r"(?!)")

    def redact(self, run: Run) -> Run:
        named = [(host.name, host.hostname, *host.names) for host in run.hosts]
        named += [(finding.host,) for finding in run.findings if finding.host]
        for own in named:
            # A single letter gives nothing away, and could not be told from a word of a sentence.
            if len(own[0]) > 1:
                self._names.setdefault(own[0], f"host{len(set(self._names.values())) + 1}")
        for own in named:
            for alias in (name for name in own[1:2] if len(name) > 1):
                self._names.setdefault(alias, self._names.get(own[0], own[0]))
        for name in (name for own in named for name in own[2:] if len(name) > 1):
            self._names.setdefault(name, f"name{len(self._names)}")
        longest_first = sorted(self._names, key=len, reverse=True)
        names = "|".join(map(re.escape, longest_first)) or "(?!)"
        self._pattern = re.compile(rf"(?<!\w)(?:{names})(?!\w)")
        # A range of hosts, or a file's name, holds names in a form that cannot be searched for.
        options = {k: v for k, v in run.options.items() if k not in NAMING_OPTIONS}
        copy: Run = self._walk(msgspec.structs.replace(run, options=options))
        return copy

    def _walk(self, value: Any) -> Any:
        if isinstance(value, msgspec.Struct):
            fields = msgspec.structs.asdict(value)
            # What the ranks printed can hold anything.
            if isinstance(value, Fault):
                fields["message"] = value.headline
            own = {k: v for k, v in fields.items() if k not in KEPT_FIELDS}
            changed = {k: DROPPED[k] if k in DROPPED else self._walk(v) for k, v in own.items()}
            return msgspec.structs.replace(value, **changed)
        if isinstance(value, dict):
            return {self._walk(k): self._walk(v) for k, v in value.items() if "Vendor SN" not in k}
        if isinstance(value, list | tuple):
            return type(value)(map(self._walk, value))
        return self._text(value) if type(value) is str else value

    def _text(self, text: str) -> str:
        text = self._pattern.sub(lambda found: self._names[found[0]], _USER.sub("user", text))
        return _ADDRESS.sub(self._address, text)

    def _address(self, found: re.Match[str]) -> str:
        if not found["mac"]:
            try:
                if ipaddress.ip_address(found[0]).is_loopback:
                    return found[0]
            except ValueError:
                return found[0]
        n = len(self._addresses) + 1
        # From the ranges that are set aside for documentation and benchmarks.
        stand_ins = {
            "ip4": str(ipaddress.ip_address("198.19.0.0") + n),
            "ip6": f"2001:db8::{n:x}",
            "mac": f"02:00:00:00:{n >> 8 & 255:02x}:{n & 255:02x}",
        }
        return self._addresses.setdefault(found[0].lower(), stand_ins[str(found.lastgroup)])
