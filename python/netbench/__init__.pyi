from .api import Comparison, Run, compare, doctor, load, sweep, verify
from .errors import NetbenchError
from .model.comparison import Change
from .model.run import Ceiling, Finding, Link, Point, Series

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
