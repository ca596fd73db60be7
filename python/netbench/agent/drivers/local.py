"""Transports between the processes of one host."""

from __future__ import annotations

import os

from netbench import _core

from . import Rank


class ShmRank(Rank):
    def connect(self, introductions: list[None]) -> None:
        assert self.workplace.shared_memory is not None
        self.session = _core.open_shm(self.setup, self.workplace.shared_memory)


class CmaRank(Rank):
    def introduce(self) -> int:
        _core.allow_descendants_of(os.getppid())
        return os.getpid()

    def connect(self, introductions: list[int]) -> None:
        assert self.workplace.shared_memory is not None
        self.session = _core.open_cma(self.setup, self.workplace.shared_memory, introductions)
