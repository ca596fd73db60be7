"""Requests to the worker that finds a host's cables and configures them, for `setup`."""

from __future__ import annotations

from typing import Any, Protocol, TypedDict

#: Where `setup` records what it has done to each interface. Any user can read the records.
RECORD_DIRECTORY = "/var/lib/netbench"
#: The name of every configuration file that `setup` writes contains this.
FILE_MARK = "netbench-"


class Step(TypedDict, total=False):
    """A command to run as root (the first two fields), or a file to write (the other fields)."""

    argv: list[str]
    #: Whether the command fails if there is nothing for it to do.
    may_fail: bool
    path: str
    content: str
    mode: int


class SudoResult(TypedDict):
    granted: bool
    #: Whether a password, or another one, may help.
    needs_password: bool
    message: str


class SetupRequests(Protocol):
    def listen(self, interfaces: list[str], port: int, token: str) -> bool:
        """Starts to listen for announcements. Returns False if the UDP port is in use."""

    def announce(self, labels: dict[str, str], packet_bytes: int) -> None:
        """Sends each interface's label to its Ethernet segment, in IP packets of that size."""

    def heard(self) -> dict[str, list[str]]:
        """Returns the labels that each interface has received since the last call."""

    def configuration(self, interfaces: dict[str, str], pools: list[str]) -> dict[str, Any]:
        """Returns the fields of `features.setup.state.HostState`.

        `interfaces` gives each name's MAC address. Only routes that overlap `pools` are listed.
        After `become_root`, it reads the configuration files as root.
        """

    def become_root(self, password: str | None) -> SudoResult:
        """Starts a transaction, which is rolled back if this worker ends before `commit`."""

    def change(self, steps: list[Step], rollback: list[Step]) -> str | None:
        """Runs the steps up to the first failure, and returns that failure."""

    def commit(self) -> None:
        """Keeps the changes when this worker ends. `roll_back` can still undo them."""

    def roll_back(self) -> list[str]:
        """Runs every `rollback` of the transaction, last first, and returns the failures."""
