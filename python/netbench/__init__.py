"""What each link and transport carries, what it should carry, and why they differ."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .api import doctor, load, sweep, verify
    from .errors import NetbenchError
    from .results.model import Ceiling, Finding, Link, Point, Run, Series

__all__ = [
    "Ceiling",
    "Finding",
    "Link",
    "NetbenchError",
    "Point",
    "Run",
    "Series",
    "doctor",
    "load",
    "sweep",
    "verify",
]


def __getattr__(name: str) -> object:
    # Loaded on first use: an agent imports this package too, and `--help` should be quick.
    if name not in __all__:
        raise AttributeError(f"module 'netbench' has no attribute '{name}'")
    home = "errors" if name == "NetbenchError" else "results.model" if name[0].isupper() else "api"
    return getattr(importlib.import_module(f".{home}", __name__), name)
