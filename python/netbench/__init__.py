"""What each link and transport carries, what it should carry, and why they differ."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .api import compare, doctor, load, sweep, verify
    from .errors import NetbenchError
    from .model.comparison import Change, Comparison
    from .model.run import Ceiling, Finding, Link, Point, Run, Series

__all__ = [
    "Ceiling",
    "Change",
    "Comparison",
    "Finding",
    "Link",
    "NetbenchError",
    "Point",
    "Run",
    "Series",
    "compare",
    "doctor",
    "load",
    "sweep",
    "verify",
]


def __getattr__(name: str) -> object:
    # Loaded on first use: an agent imports this package too, and `--help` should be quick.
    if name in __all__:
        for home in ("errors", "model.run", "model.comparison", "api"):
            if found := getattr(importlib.import_module(f".{home}", __name__), name, None):
                return found
    raise AttributeError(f"module 'netbench' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
