"""A role for each transport, which sets it up and hands it to the timing engine."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from netbench import _core

from ..worker import Role

if TYPE_CHECKING:
    from netbench._core import Setup


class Rank(Role, ABC):
    """The controller calls `prepare` on all ranks, `connect`, `begin`, and `round` many times."""

    session: _core.Session
    setup: Setup
    settings: dict[str, Any]

    @property
    def scratch(self) -> str:
        assert self.shared.scratch
        return self.shared.scratch

    def prepare(self, setup: Setup, settings: dict[str, Any]) -> Any:
        self.setup, self.settings = setup, settings
        return self.endpoint()

    def endpoint(self) -> Any:
        """What the other ranks need in order to reach this one."""
        return None

    @abstractmethod
    def connect(self, endpoints: list[Any]) -> None:
        """Reaches the others, given what every rank's `endpoint` returned."""

    def begin(self) -> None:
        """Opens the session, if that had to wait until all ranks were connected."""

    def round(self, size: int, seconds: float) -> dict[str, Any]:
        return self.session.round(size, seconds)

    def evidence(self) -> dict[str, Any]:
        """What the transport knows about the path that the bytes took."""
        return {}
