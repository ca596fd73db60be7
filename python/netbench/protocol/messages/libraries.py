"""Requests to the worker that finds the installed libraries, launchers and GPUs."""

from __future__ import annotations

from typing import Any, Literal, Protocol, TypedDict

# The longest that `search` takes.
SEARCH_SECONDS = 10.0

LocationKind = Literal["container", "image", "environment"]


class Installed(TypedDict, total=False):
    """The installed libraries and GPUs, as fields of `model.inventory.Host`."""

    libraries: dict[str, str]
    gpus: list[str]
    gpu_devices: list[dict[str, Any]]
    nccl_library: str
    nccl_package: str
    nccl_plugin: bool
    mpi: dict[str, Any]


class Location(TypedDict, total=False):
    """The fields of `model.locations.Location`."""

    kind: LocationKind
    name: str
    from_home: str | None
    engine: str
    needs_sudo: bool
    python: str | None
    libraries: list[str]
    signs: dict[str, str]


class SearchResult(TypedDict):
    locations: list[Location]
    #: For each thing that could not be searched completely, the reason.
    unfinished: dict[str, str]


class LibraryRequests(Protocol):
    def describe(self, subject: str, has_gpu: bool, chosen_nccl: str | None) -> Installed:
        """Returns what is installed of `subject`: "gpus", "mpi", "nccl" or "torch"."""

    def launchers(self, known: dict[str, str]) -> dict[str, Any]:
        """Returns the fields of `model.software.Launchers`. `known` has the paths found so far."""

    def search(self, with_containers: bool) -> SearchResult:
        """Returns the host's Python environments, and optionally its containers and images."""
