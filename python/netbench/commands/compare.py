import os
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec

from .. import store
from ..analysis import comparison
from ..errors import UsageError
from ..model.comparison import Comparison
from ..model.run import Link, Run, Series
from ..options import quantities
from ..options.table import parse_options
from ..report.redaction import Redactor
from ..store import history

Reference = Run | str | os.PathLike[str]
Side = Reference | Sequence[Reference]


def load_sides(
    old: Side | None,
    new: Side | None,
    folder: Path,
    *,
    iface: str | Sequence[str] | None = None,
    transport: str | Sequence[str] | None = None,
    redact: bool = False,
) -> tuple[list[Run], list[Run]]:
    if old is None:
        old, new = history.last_two(folder)
    sides = [_load(side, folder) for side in (old, "latest" if new is None else new)]
    if not all(sides):
        raise UsageError("Each side of a comparison needs at least one run.")
    # With `compare NAME`, the latest run may itself bear that name.
    sides[0] = [run for run in sides[0] if run not in sides[1]] or sides[0]
    wanted = parse_options({"iface": iface, "transport": transport})
    globs = [selector.glob for selector in wanted.iface]

    def is_wanted(item: Series | Link) -> bool:
        names = [name for own in item.interfaces.values() for name in own]
        on_interface = not globs or any(fnmatchcase(name, glob) for name in names for glob in globs)
        return on_interface and item.transport in (wanted.transport or [item.transport])

    def narrowed(run: Run) -> Run:
        # An imported run names no interface and no path, and is what the choice is being made for.
        if run.kind == "import":
            return run
        return msgspec.structs.replace(
            run,
            series=list(filter(is_wanted, run.series)),
            links=list(filter(is_wanted, run.links)),
        )

    hide = Redactor().redact if redact else lambda run: run
    before, after = ([hide(narrowed(run)) for run in side] for side in sides)
    return before, after


def run(old: Sequence[Run], new: Sequence[Run], threshold: str | float) -> Comparison:
    try:
        fraction = quantities.fraction(
            threshold if isinstance(threshold, str) else f"{threshold * 100:f}%"
        )
    except UsageError as error:
        raise UsageError(f"--threshold: {error}") from None
    return comparison.compare(old, new, fraction)


def _load(side: Side, folder: Path) -> list[Run]:
    if isinstance(side, Run):
        return [side]
    if isinstance(side, str | os.PathLike):
        return list(map(store.load, history.resolve(side, folder)))
    return [run for reference in side for run in _load(reference, folder)]
